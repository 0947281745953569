"""Time rl_deep and its peers on the same work, and print the medians as Markdown."""

import argparse
import sys
from pathlib import Path

from install import prepare_peer_python
from machine import describe_machine
from measure import ROOT, Measurement, measure_run
from shapes import SHAPES
from table import format_table
from workloads import OURS, WORKLOADS, Workload

ALL_WORKLOADS = WORKLOADS | SHAPES


def main() -> None:
    args = parse_arguments()
    peers = prepare_peer_python(args.peers.absolute())
    print(f"{describe_machine(peers)}\n- Repeats: {args.repeats}", flush=True)
    for name in SHAPES if args.workloads == ["shapes"] else args.workloads or WORKLOADS:
        workload = ALL_WORKLOADS[name]
        results = measure_workload(workload, args.repeats, peers)
        print(f"\n### {name}\n\n{workload.title}\n\n{format_table(workload, results)}", flush=True)


def measure_workload(workload: Workload, repeats: int, peers: Path) -> dict[str, list[Measurement]]:
    for contestant in workload.contestants:
        if contestant.library == OURS and repeats > 1:  # a single round is for steps/s alone
            print(f"{contestant.name}: filling the kernel cache", file=sys.stderr)
            measure_run(workload, contestant, 0, peers)

    results: dict[str, list[Measurement]] = {each.name: [] for each in workload.contestants}
    # Contestants alternate, so that a slow period of the machine affects all of them.
    for seed in range(repeats):
        for contestant in workload.contestants:
            run = measure_run(workload, contestant, seed, peers)
            results[contestant.name].append(run)
            progress = f"{run.seconds:.1f} s, {run.train_seconds:.1f} s of them learning"
            print(f"{contestant.name}, seed {seed}: {progress}", file=sys.stderr)
    return results


def parse_arguments() -> argparse.Namespace:
    names = ", ".join([*WORKLOADS, "shapes"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{names} (default: all but shapes)"
    )
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--peers",
        type=Path,
        default=ROOT / ".venv-peers",
        metavar="DIR",
        help="the peers' virtual environment, created if missing (default: .venv-peers)",
    )
    args = parser.parse_args()
    for name in args.workloads:
        if name not in ALL_WORKLOADS and args.workloads != ["shapes"]:
            parser.error(f"no workload is called {name!r}; choose from {names}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


if __name__ == "__main__":
    main()
