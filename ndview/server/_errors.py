"""Puts every failure in the shape of OpenAI's errors."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

import ndview as nd

from ._responses import Failure

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(HTTPException):
    """`param` is the field at fault, and `code` is OpenAI's name for the cause."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message.encode(errors="backslashreplace").decode(), headers)
        self.param, self.code = param, code

    def body(self) -> Failure:
        status = self.status_code
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        return {
            "error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status_code, self.headers)


def explained(error: Exception) -> ApiError:
    """What the client is told of an exception."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            return _invalid(error)
        case MemoryError():
            return ApiError(503, "the server is out of memory; try again later")
        case FloatingPointError() if isinstance(error, nd.Error):
            return ApiError(500, str(error))
        case ValueError() | TypeError() if isinstance(error, nd.Error):
            is_too_long = str(error).startswith("the prompt has")
            return ApiError(
                400, str(error), code="context_length_exceeded" if is_too_long else None
            )
    return ApiError(500, "the server failed; its log has the cause")


async def _handle(request: Request, error: Exception) -> JSONResponse:
    return explained(error).response()


#: Starlette raises again, for the log, what only the handler of `Exception` takes.
HANDLERS: dict[Any, Any] = dict.fromkeys(
    [HTTPException, RequestValidationError, nd.Error, MemoryError, Exception], _handle
)


def _invalid(error: RequestValidationError) -> ApiError:
    if isinstance(error.body, bytes):
        return ApiError(415, "send the body with the header Content-Type: application/json")
    # Each branch of a union reports a fault. The deepest is in the branch that was meant.
    fault = max(error.errors(), key=lambda fault: len(_path(fault, error.body)))
    if fault["type"] == "json_invalid":
        cause, place = fault["ctx"]["error"], fault["loc"][-1]
        return ApiError(400, f"the body is not JSON: {cause} at character {place}")
    param = "".join(_path(fault, error.body)).lstrip(".")[:200]
    if fault["type"] == "extra_forbidden":
        return ApiError(400, f"{param} is not supported", param=param, code="unsupported_parameter")
    cause = fault["msg"].removeprefix("Value error, ")
    return ApiError(400, f"{param or 'the body'}: {cause}", param=param or None)


def _path(fault: Mapping[str, Any], value: Any) -> list[str]:
    """The steps to a fault, such as [".messages", "[0]"], without pydantic's names of branches."""
    steps = []
    for key in fault["loc"][1:]:
        if isinstance(value, list) and isinstance(key, int):
            steps.append(f"[{key}]")
        elif isinstance(value, dict) and value.get(key) is not None:
            steps.append(f".{key}")
        else:
            continue
        value = value[key]
    return steps + [f".{fault['loc'][-1]}"] * (fault["type"] == "missing" and value is not None)
