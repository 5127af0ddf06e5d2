"""CUDA devices, streams and memory. Nothing here touches the driver until it is called."""
