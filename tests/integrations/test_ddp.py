"""`instrument_ddp` changes no bit of any gradient, and `sync_stats` finds its device."""

import json

import pytest

from tests.integrations.launching import PROGRAMS, TORCHRUN, launch
from tests.support import jobs, needs

needs.module("torch")
pytestmark = pytest.mark.xdist_group("ddp")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ddp")
    options = "--nproc-per-node=3", "--local-addr=127.0.0.1"
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    launch(*TORCHRUN, *options, *rendezvous, PROGRAMS / "ddp_gradients.py", cwd=directory)
    return [json.loads((directory / f"results-{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize(
    "case",
    [
        "plain",
        "bfloat16",
        "bucket views",
        "accumulation",
        "unused parameters",
        "static graph",
        "checkpointing",
        "sparse",
        "join",
        "join by active ranks",
        "own hook",
        "compiled",
    ],
)
def test_gradients_and_collectives_are_the_same_and_each_bucket_is_a_span(ranks, case):
    for results in ranks:
        assert results[case]["traced"] == results[case]["plain"]
        buckets = results[case]["buckets"]
        assert buckets.count(0) == 4
        assert buckets[-1] > 0
        assert buckets[-buckets[-1] - 1 :] == list(range(buckets[-1] + 1))


def test_a_traced_model_is_freed(ranks):
    assert ranks[0]["plain"]["freed"]
    assert ranks[0]["own hook"]["freed"]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("hooked", "pass it as `hook`"),
        ("python reducer", "inside the compiled graph"),
        ("FSDP", "FullyShardedDataParallel, which has no gradient buckets"),
        ("FSDP with a hook", "FullyShardedDataParallel, which has no gradient buckets"),
        ("FSDP 2", "FSDPLinear, which has no gradient buckets"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_set_up(ranks, model, reason):
    assert reason in ranks[0]["refusals"][model]


def test_sync_stats_reduces_on_a_device_that_the_backend_serves():
    """The device "meta" stands in for an accelerator, as every machine has it."""
    program = jobs.script("""
        import torch.distributed as dist

        class Shows:
            get_world_size = staticmethod(lambda: 2)

            def all_reduce(self, tensor):
                raise LookupError(tensor.device.type)

        def gloo(store, rank, size, timeout):
            return dist.ProcessGroupGloo(store, rank, size, timeout)

        dist.Backend.register_backend("vendor", gloo, devices=["meta"])
        for backend in None, "gloo", "meta:gloo", "meta:gloo,cpu:gloo", "vendor":
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            try:
                AverageMeterCollection().summary(True, Shows())
            except LookupError as device:
                print(device)
            dist.destroy_process_group()
    """)
    printed = launch(TORCHRUN[0], program, CUDA_VISIBLE_DEVICES="").stdout.split()
    assert printed == ["cpu", "cpu", "meta", "cpu", "meta"]
