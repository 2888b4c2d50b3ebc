from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FromWorker(_message.Message):
    __slots__ = ("payload", "hello", "ready", "heartbeat", "finished", "failed")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    hello: Hello
    ready: Ready
    heartbeat: Heartbeat
    finished: Finished
    failed: Failed
    def __init__(self, payload: _Optional[bytes] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ..., failed: _Optional[_Union[Failed, _Mapping]] = ...) -> None: ...

class FromCoordinator(_message.Message):
    __slots__ = ("payload", "welcome", "assignment", "control", "job_finished")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    CONTROL_FIELD_NUMBER: _ClassVar[int]
    JOB_FINISHED_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    welcome: Welcome
    assignment: Assignment
    control: Control
    job_finished: JobFinished
    def __init__(self, payload: _Optional[bytes] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., control: _Optional[_Union[Control, _Mapping]] = ..., job_finished: _Optional[_Union[JobFinished, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("worker",)
    WORKER_FIELD_NUMBER: _ClassVar[int]
    worker: str
    def __init__(self, worker: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("work_directory", "probe")
    WORK_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    work_directory: str
    probe: str
    def __init__(self, work_directory: _Optional[str] = ..., probe: _Optional[str] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("threads",)
    THREADS_FIELD_NUMBER: _ClassVar[int]
    threads: int
    def __init__(self, threads: _Optional[int] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("task", "stage")
    TASK_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    task: int
    stage: int
    def __init__(self, task: _Optional[int] = ..., stage: _Optional[int] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("done",)
    class DoneEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    DONE_FIELD_NUMBER: _ClassVar[int]
    done: _containers.ScalarMap[int, float]
    def __init__(self, done: _Optional[_Mapping[int, float]] = ...) -> None: ...

class Control(_message.Message):
    __slots__ = ("has_idle_workers", "stop")
    HAS_IDLE_WORKERS_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    has_idle_workers: bool
    stop: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, has_idle_workers: _Optional[bool] = ..., stop: _Optional[_Iterable[int]] = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("task", "seconds", "peak_memory")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_FIELD_NUMBER: _ClassVar[int]
    task: int
    seconds: float
    peak_memory: int
    def __init__(self, task: _Optional[int] = ..., seconds: _Optional[float] = ..., peak_memory: _Optional[int] = ...) -> None: ...

class Failed(_message.Message):
    __slots__ = ("task", "error")
    TASK_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    task: int
    error: str
    def __init__(self, task: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class JobFinished(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ProgressRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ProgressReply(_message.Message):
    __slots__ = ("payload",)
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    def __init__(self, payload: _Optional[bytes] = ...) -> None: ...
