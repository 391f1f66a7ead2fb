"""Each private API that vistx leans on. A failure here means that its library has moved it."""

import ast
from pathlib import Path

import pytest
import torch
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.helpers import noise
from vistx import _compat

SOURCE = Path(_compat.__file__).parent


def test_no_other_module_uses_a_private_name_of_another_library():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}
    del trees[SOURCE / "_compat.py"]
    ours = {"_model", "_replace", "_asdict", "_make"}  # ModuleProxy's, and a named tuple's
    used = []
    for path, tree in trees.items():
        for node in ast.walk(tree):
            match node:
                case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                    ours.add(name)
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    ours.add(name)
                case ast.Attribute(attr=name):
                    used.append((path.name, name))
                case ast.ImportFrom(str(module), names) if not module.startswith("vistx"):
                    used += [(path.name, x) for x in [*module.split("."), *(n.name for n in names)]]
    private = [(file, x) for file, x in used if x.startswith("_") and not x.endswith("__")]
    assert [(file, name) for file, name in private if name not in ours] == []


def test_torch_has_one_base_for_its_batch_norms():
    assert isinstance(nn.SyncBatchNorm(1), _compat.BatchNorm)
    assert not isinstance(nn.InstanceNorm2d(1), _compat.BatchNorm)


def test_pytree_opens_tuples_lists_and_dicts():
    assert _compat.tree_leaves((1, [2, {"a": 3}])) == [1, 2, 3]
    assert _compat.tree_map(str, (1, {"a": 2})) == ("1", {"a": "2"})


def test_a_module_keeps_its_tensors_in_the_tables_that_a_proxy_shares():
    model = nn.BatchNorm1d(2)
    proxy = nn.Sequential(_compat.ModuleProxy(model))
    proxy.load_state_dict({f"0.{key}": x + 1 for key, x in model.state_dict().items()})
    assert _compat.own_buffers(model)["running_mean"].tolist() == [1, 1]
    assert model.weight.tolist() == [2, 2]
    assert {"_modules", "_forward_hooks"} <= _compat.MODULE_BOOKKEEPING


def test_an_operations_schema_names_its_arguments():
    assert _compat.argument_names(torch.ops.aten.native_dropout.default) == ["input", "p", "train"]


def test_forward_hooks_are_listed():
    model = nn.Sequential(nn.ReLU())
    model.register_forward_pre_hook(print)
    model[0].register_forward_hook(repr)
    assert _compat.forward_hooks(model.modules()) == [print, repr]


def test_a_modules_hooks_and_those_for_all_modules_are_found():
    layer = nn.ReLU()
    with layer.register_forward_pre_hook(print), nn.modules.module.register_module_forward_hook(id):
        assert set(_compat.forward_hooks([layer])) == {print, id}


def test_a_compiled_layer_is_known():
    mode, in_place = torch.overrides.BaseTorchFunctionMode(), nn.ReLU()
    in_place.compile(backend="eager")
    assert _compat.unless_compiled(mode, [nn.ReLU()]) is mode
    for layer in in_place, torch.compile(nn.ReLU(), backend="eager"):
        assert _compat.unless_compiled(mode, [layer]) is not mode


def test_a_new_result_is_reshaped_without_becoming_a_view():
    result = torch.ones(6, requires_grad=True) * 2
    reshaped = _compat.reshaped(result, (2, 3))
    assert (reshaped.data_ptr(), reshaped._base) == (result.data_ptr(), None)


def test_a_tensor_can_be_made_without_storage():
    class Hollow(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    assert _compat.tensor_without_storage(Hollow, torch.ones(1).half()).dtype == torch.half


def test_an_autograd_function_can_be_told_from_plain_code():
    class Asking(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x + _compat.is_in_autograd_function()

    assert Asking.apply(torch.zeros(1)).item() == 1
    assert not _compat.is_in_autograd_function()


def test_a_v2_transform_picks_its_inputs_and_their_kernels():
    @_compat.transforms_only(tv_tensors.Mask)
    class FlipMasks(v2.Transform):
        def transform(self, inpt, params):
            return _compat.call_kernel(self, v2.functional.horizontal_flip, inpt)

    given = tv_tensors.Image(noise(3, 2, 3)), tv_tensors.Mask(noise(2, 3))
    image, mask = FlipMasks()(*given)
    assert image is given[0]
    assert torch.equal(mask, given[1].flip(-1))


def test_a_v2_transform_keeps_its_fill_twice():
    pad = v2.Pad(1, fill=9)
    assert {key for key in vars(pad) if key[0] == "_"} - vars(nn.Module()).keys() == {"_fill"}
    assert "_fill" in _compat.DERIVED_ATTRIBUTES
    _compat.set_v2_fill(pad, 3)
    assert pad(noise(1, 1, 1))[0, 0, 0] == 3


@pytest.mark.parametrize("api", [v1, v2])
def test_a_policy_runs_each_operation_through_one_function(api):
    policy, names = api.RandAugment(num_ops=3), []
    real = _compat.apply_v1_operation if api is v1 else _compat.v2_operation_of(policy)

    def apply(image, name, magnitude, **options):
        names.append(name)
        return real(image, name, magnitude, options["interpolation"], options["fill"])

    (_compat.set_v1_operation if api is v1 else _compat.set_v2_operation)(policy, apply)
    policy(noise(3, 8, 8))
    assert len(names) == 3


def test_gradio_keeps_its_uploads_where_vistx_looks():
    gr = pytest.importorskip("gradio")
    with gr.Blocks(analytics_enabled=False) as blocks:
        gr.HTML()
    server = gr.routes.App.create_app(blocks)
    assert "uploaded_file_dir" in vars(server)
    blocks.upload_file_set.add("x")
    _compat.forget_uploads(blocks)
    assert not blocks.upload_file_set
