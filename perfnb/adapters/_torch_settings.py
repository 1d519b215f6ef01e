"""PyTorch's global modes and random generators."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import Visitor

_LAZY_BACK_ENDS = ("torch.cuda", "torch.xpu", "torch.mtia")
"""The back ends that start on first use. ROCm's is ``torch.cuda``."""


def save_generator(value: Any, visit: Visitor) -> None:
    def put(generator: Any, state: bytes) -> None:
        generator.set_state(generator.get_state().new_tensor(list(state)))

    visit.save(Setting(value, lambda generator: bytes(generator.get_state().tolist()), put))


class _DeviceStreams(Slot):
    """The global generators of a back end. Until it starts, seeding only queues a call."""

    __slots__ = ()
    is_data = False

    def read(self) -> tuple[list[Any], list[Any]]:
        back_end = self.target
        states = [generator.get_state() for generator in back_end.default_generators]
        return states, [] if states else [
            call for call, _ in filter(None, back_end._lazy_seed_tracker.get_calls())
        ]

    def holds(self, state: tuple[list[Any], list[Any]]) -> bool:
        states = self.read()[0]
        return len(states) == len(state[0]) and all(map(sys.modules["torch"].equal, states, state[0]))

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        for index, generator in enumerate(self.target.default_generators):
            generator.set_state(state[0][index]) if state[0] else generator.set_offset(0)
        for seed in state[1] if self.target.default_generators else ():
            seed()


def global_generators(torch: Any) -> Iterator[object]:
    yield getattr(torch, "default_generator", None)
    for back_end in map(sys.modules.get, _LAZY_BACK_ENDS):
        yield from (getattr(back_end, "_lazy_seed_tracker", None), _DeviceStreams(back_end))
    mps: Any = sys.modules.get("torch.mps")
    if hasattr(mps, "is_available") and mps.is_available():
        yield mps._get_default_mps_generator()


def _flag(name: str, *key: str) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]]:
    getter, setter = (f"_{verb}_{name}_{verb}ter" if key else f"_{verb}_{name}" for verb in ("get", "set"))
    return (
        lambda torch: getattr(torch._C, getter)(*key),
        lambda torch, old: getattr(torch._C, setter)(*key, old),
    )


def _by_name(getter: str, setter: str) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]]:
    return lambda torch: getattr(torch, getter)(), lambda torch, old: getattr(torch, setter)(old)


# In this order, because the precision of matrix products also sets some of those after it.
_SETTINGS = (
    *(_by_name(f"get_{name}", f"set_{name}") for name in ("default_dtype", "num_threads")),
    _by_name("is_grad_enabled", "set_grad_enabled"),
    _by_name("is_anomaly_enabled", "set_anomaly_enabled"),
    _by_name("is_warn_always_enabled", "set_warn_always"),
    _by_name("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    *map(
        _flag,
        ("cudnn_benchmark", "cudnn_deterministic", "cudnn_enabled", "mkldnn_deterministic", "mkldnn_enabled"),
    ),
    *map(_flag, ("qengine", "float32_matmul_precision", "cudnn_allow_tf32", "cublas_allow_tf32")),
    *(
        _flag("fp32_precision", *key.split("."))
        for key in (
            "generic.all",
            "cuda.all",
            "cuda.matmul",
            "cuda.conv",
            "cuda.rnn",
            "mkldnn.all",
            "mkldnn.matmul",
        )
    ),
)


def _get_settings(torch: Any) -> list[Any]:
    return [_setting(get, torch) for get, _ in _SETTINGS]


def _setting(get: Callable[[Any], Any], torch: Any) -> Any:
    try:
        return get(torch)
    except (AttributeError, RuntimeError):  # another release's, or one that a newer setting has overruled
        return None


def _set_settings(torch: Any, saved: list[Any]) -> None:
    for (get, put), old in zip(_SETTINGS, saved, strict=True):
        if old is not None and _setting(get, torch) != old:
            put(torch, old)


def global_settings(torch: Any) -> Iterator[object]:
    yield Setting(torch, _get_settings, _set_settings)
    yield getattr(sys.modules.get("torch._tensor_str"), "PRINT_OPTS", None)
    for module in filter(None, map(sys.modules.get, ("torch.nn.modules.module", "torch.optim.optimizer"))):
        yield from (hooks for name, hooks in vars(module).items() if name.lstrip("_").startswith("global_"))
