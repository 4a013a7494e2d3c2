"""Every TRL and transformers member that the lab overrides, and every private one that it uses.

They are discovered from the code, and compared with `upstream.txt`: once a member has moved, nothing else
would show that the lab's method of that name used to override it.
"""

import ast
import inspect
import os
from functools import cache
from importlib import import_module
from pathlib import Path

import transformers
from trl.trainer.utils import FusedCausalLMOutput

import lab
from lab.train.fast_forward import TokenOutputs

RECORD = Path(__file__).with_name("upstream.txt")


def lab_modules():
    home = Path(lab.__file__).parent
    for file in [*home.glob("train/**/*.py"), *home.glob("models/**/*.py")]:
        name = ".".join(file.relative_to(home.parent).with_suffix("").parts)
        yield import_module(name.removesuffix(".__init__"))


def mro(cls, *packages):
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] in packages]


@cache
def syntax(module):
    return ast.parse(inspect.getsource(module))


@cache
def methods(cls):
    """Each method's attribute accesses, by its name."""
    tree = syntax(inspect.getmodule(cls))
    (found,) = (node for node in tree.body if getattr(node, "name", None) == cls.__name__)
    return {node.name: attributes(node) for node in found.body if isinstance(node, ast.FunctionDef)}


def attributes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def on_self(node):
    return ast.unparse(node.value) in ("self", "super()")


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


@cache
def members(cls):
    """What the class itself defines, with the instance attributes that it sets."""
    accesses = (node for nodes in methods(cls).values() for node in nodes)
    return {
        *vars(cls),
        *(node.attr for node in accesses if isinstance(node.ctx, ast.Store) and on_self(node)),
    }


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def describe(cls, name):
    """The upstream member that `cls.name` would be without the lab: a line, or none if there is none."""
    upstream = mro(cls, "trl", "transformers")
    for owner in [base for base in upstream if name in members(base)][:1]:
        member = vars(owner).get(name)
        yield f"{owner.__name__}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def callers(cls, name):
    """An override is dead if upstream keeps the member and stops using it."""
    for base in mro(cls, "trl", "transformers"):
        for method, nodes in methods(base).items():
            if method != name and any(node.attr == name and on_self(node) for node in nodes):
                yield f"{base.__name__}.{method} uses {name}"


def discovered():
    modules = list(lab_modules())
    classes = {cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass)}
    subclasses = [cls for cls in classes if mro(cls, "lab") and mro(cls, "trl", "transformers")]
    for cls in subclasses:
        for base in mro(cls, "lab"):
            for name in (name for name in vars(base) if not name.startswith("__")):
                yield from describe(cls, name)
                if is_private(name) or not callable(vars(base)[name]):
                    yield from callers(cls, name)
            used = {node.attr for nodes in methods(base).values() for node in nodes if on_self(node)}
            for name in filter(is_private, used):
                yield from describe(cls, name)
    # Such as trainer._load_best_model(), trl.DPOTrainer._compute_loss and config._attn_implementation.
    reached = {node.attr for module in modules for node in attributes(syntax(module)) if not on_self(node)}
    for cls in (*subclasses, transformers.PreTrainedConfig, transformers.PreTrainedModel):
        for name in filter(is_private, reached):
            yield from describe(cls, name)
    yield from (
        f"FusedCausalLMOutput.{name}" for name in TokenOutputs._fields if name in vars(FusedCausalLMOutput)
    )


def test_no_member_of_trl_or_transformers_that_the_lab_relies_on_has_moved():
    now = set(discovered())
    if os.environ.get("LAB_RECORD_UPSTREAM"):
        RECORD.write_text("\n".join(sorted(now)) + "\n")
    recorded = set(RECORD.read_text().splitlines())
    assert not recorded - now, "These moved or changed. Adapt the lab, then run with LAB_RECORD_UPSTREAM=1."
    assert not now - recorded, "The lab has come to rely on these. Run with LAB_RECORD_UPSTREAM=1."
