"""Entry points check no types, so their callers must pass exactly the annotated ones."""

import inspect
import threading
from importlib import import_module

import numba

import hepmodels as hm
from hepmodels.kernels import compilation, jit
from tests.support.asymmetric_models import make_asymmetric_model
from tests.support.multimodal_models import build_model, generate_spec


def test_callers_pass_the_annotated_types():
    checked_names = set()
    functions = {
        inspect.getclosurevars(member).nonlocals["load_machine_code"]: member.__wrapped__
        for module in compilation.ENTRY_POINT_MODULES
        for member in vars(import_module(module)).values()
        if inspect.isfunction(member) and "load_machine_code" in member.__code__.co_freevars
    }

    def check_call(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == "entry_point.<locals>.call_machine_code":
            function = functions[frame.f_locals["load_machine_code"]]
            actual = [str(numba.typeof(argument)) for argument in frame.f_locals["arguments"]]
            expected = list(map(str, jit.build_signature(function)))
            assert [name.replace("readonly ", "") for name in actual] == expected
            checked_names.add(function.__name__)

    model = hm.Binned([31, 17], [2, 5], [28, 12], control_observed=[21], control_background=[20])
    methods = ["rstar", hm.CLs(hm.Toys(200)), hm.Bayes(precision=0.05)]
    hm.compare(model, methods)
    threading.setprofile_all_threads(check_call)
    try:
        hm.compare(model, methods, seed=1)
        hm.upper_limit(build_model(generate_spec(1)), hm.CLs(hm.Toys(200)), seed=1)
        hm.significance(make_asymmetric_model(2, 3.5), "rstar")
    finally:
        threading.setprofile_all_threads(None)
    assert len(checked_names) == len(functions) > 0
