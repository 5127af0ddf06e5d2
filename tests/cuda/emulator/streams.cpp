/* Devices, streams and events. A stream is a queue of closures, and none of them runs until the
 * host waits for it, or for a stream that waits for it. */
#include <chrono>
#include <deque>
#include <list>
#include <memory>

#include "emulator.h"

using Clock = std::chrono::steady_clock;

std::recursive_mutex &machine = *new std::recursive_mutex;
thread_local int current_device;

struct Stream {
    int device;
    std::deque<Work> pending;
    uint64_t queued = 0;

    bool has_reached(uint64_t step) const { return queued - pending.size() >= step; }
    void run_until(uint64_t step) {
        while (!has_reached(step)) {
            auto work = std::move(pending.front());
            pending.pop_front();
            work(device);
        }
    }
};

struct Event {
    bool timed;
    Stream *stream;
    uint64_t step;
    std::shared_ptr<Clock::time_point> time = std::make_shared<Clock::time_point>();
};

/* A wait for the device runs the newest stream first, which is likeliest to expose a missing wait.
 * The last two are the default streams of devices 1 and 0. */
static auto &streams = *new std::list<Stream>{{1}, {0}};
static cudaError_t failure;
static thread_local std::string reported_cause;
static std::string &failure_cause = *new std::string;
static bool ignores_waits;

EXPORTED void emulator_ignore_waits(bool ignore) { ignores_waits = ignore; }

static std::string &journal = *new std::string;
static bool keeps_journal;

/* Starts a new journal, or stops the current one, and gives its lines. */
EXPORTED const char *emulator_keep_journal(bool keep) {
    EXCLUSIVELY;
    if ((keeps_journal = keep)) journal.clear();
    return journal.c_str();
}

void note(const std::string &line) {
    EXCLUSIVELY;
    if (keeps_journal) journal += line + "\n";
}

void fail(cudaError_t error, const std::string &cause) {
    if (!failure) failure = error, failure_cause = cause;
}

/* Hardware would repeat the error for ever; here the next test gets a clean start. */
static cudaError_t take_failure() {
    reported_cause = std::exchange(failure_cause, "");
    return std::exchange(failure, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error) {
    return error >= cudaErrorIllegalAddress ? reported_cause.c_str()
                                            : "the emulator refuses the call";
}

static Stream &find(cudaStream_t stream) {
    return stream ? *stream : *std::next(streams.rbegin(), current_device);
}

cudaError_t enqueue(cudaStream_t handle, Work work) {
    EXCLUSIVELY;
    Stream &stream = find(handle);
    if (stream.device != current_device) return cudaErrorInvalidResourceHandle;
    stream.pending.push_back(std::move(work)), stream.queued++;
    return cudaSuccess;
}

void finish_all_work(int device) {
    for (Stream &stream : streams)
        if (stream.device == device) stream.run_until(stream.queued);
}

cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = DEVICES, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= DEVICES) return cudaErrorInvalidDevice;
    return current_device = device, cudaSuccess;
}

/* The second device has no memory pools. */
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    switch (attribute) {
    case cudaDevAttrMaxGridDimX: *value = MOST_BLOCKS; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = SHARED_BYTES; break;
    case cudaDevAttrMultiProcessorCount: *value = MULTIPROCESSORS; break;
    case cudaDevAttrMemoryPoolsSupported: *value = device == 0; break;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *reaches, int device, int peer) {
    return *reaches = device != peer, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    return *properties = {"emulator", 9, 0, MEMORY_BYTES}, cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    EXCLUSIVELY;
    finish_all_work(current_device);
    return take_failure();
}

/* Any other kind would wait for the default stream, which is not modelled. */
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    EXCLUSIVELY;
    if (flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
    return *stream = &streams.emplace_front(Stream{current_device}), cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
    EXCLUSIVELY;
    return *id = uintptr_t(&find(stream)), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    EXCLUSIVELY;
    find(stream).run_until(find(stream).queued);
    return take_failure();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    EXCLUSIVELY;
    if (ignores_waits) return cudaSuccess;
    return enqueue(stream, [mark = *event](int) { mark.stream->run_until(mark.step); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return *event = new Event{!(flags & cudaEventDisableTiming)}, cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    EXCLUSIVELY;
    event->stream = &find(stream), event->step = event->stream->queued + 1;
    return enqueue(stream, [time = event->time](int) { *time = Clock::now(); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    EXCLUSIVELY;
    event->stream->run_until(event->step);
    return take_failure();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    EXCLUSIVELY;
    return event->stream->has_reached(event->step) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    if (!start->timed || !end->timed || start->stream->device != end->stream->device)
        return cudaErrorInvalidResourceHandle;
    if (cudaEventQuery(start) || cudaEventQuery(end)) return cudaErrorNotReady;
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
}
