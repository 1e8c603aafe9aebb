"""Asymptotic CLs on the 650 sbottom patches, per point, with reading and patching."""

import json
import random
import tarfile

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.runner import describe_mismatch
from tests.support.references import get_data_path

POINT_COUNT, PYHF_POINT_COUNT = 650, 6


def setup_hepmodels(archive):
    def run_workload(point_count=None):
        grid = hm.grid(hm.load_grid(archive)[:point_count], "hypotest", method="cls-asymptotic")
        return {row.name: row.values.get("cls") for row in grid.rows}

    run_workload(point_count=1)
    return run_workload


def setup_pyhf(archive, names, backend):
    """Unpack the files and parse the backgrounds before timing, and skip schema validation."""
    import jsonpatch
    import pyhf

    from tests.benchmarks.peers.pyhf import build_model

    pyhf.set_backend(backend)
    with tarfile.open(archive) as tar_file:
        contents = {
            member.name: tar_file.extractfile(member).read()
            for member in tar_file
            if member.isfile()
        }
    regions = {name.partition("/")[0] for name in names}
    backgrounds = {region: json.loads(contents[f"{region}/BkgOnly.json"]) for region in regions}

    def compute_cls(name):
        patch = json.loads(contents[f"{name}.json"])
        model, data = build_model(jsonpatch.apply_patch(backgrounds[name.partition("/")[0]], patch))
        return float(pyhf.infer.hypotest(1.0, data, model, return_expected_set=True)[0])

    return lambda: {name: compute_cls(name) for name in names}


def check_result(result, baseline):
    if None in result.values() or len(baseline) != POINT_COUNT:
        return "some points failed"
    return describe_mismatch(
        list(result.values()), [baseline[name] for name in result], rtol=0.01, atol=1e-6
    )


def run_case(runner):
    archive = get_data_path("histfactory", "atlas_sbottom_all_regions_all_patches.tar.gz").resolve()
    all_names = [point.name for point in hm.load_grid(archive)]
    names = [
        name
        for region in ("RegionA", "RegionB", "RegionC")
        for name in random.Random(0).sample(
            [n for n in all_names if n.startswith(region)], PYHF_POINT_COUNT // 3
        )
    ]
    peers = [
        Benchmark(label, setup_pyhf, (archive, names, backend), unit_count=PYHF_POINT_COUNT)
        for label, backend in (("pyhf NumPy", "numpy"), ("pyhf JAX", "jax"))
    ]
    benchmark = Benchmark("hepmodels", setup_hepmodels, (archive,), unit_count=POINT_COUNT)
    runner.compare_with_peers("sbottom, one point", benchmark, peers, check_result, min_speedup=100)
