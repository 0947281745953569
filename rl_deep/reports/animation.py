"""One episode as a GIF."""

import errno
import os
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from itertools import islice
from multiprocessing import set_start_method
from pathlib import Path

from rl_deep.algos.policy import Policy
from rl_deep.engine.random import Seed
from rl_deep.envs.base import Task
from rl_deep.reports.request import EvaluateConfig, EvaluationRequest
from rl_deep.runs.evaluation import create_evaluation_task

MAX_FRAMES, MAX_PIXELS_PER_SIDE = 600, 640


def write_animation(task: Task, policy: Policy, seed: int, path: Path) -> None:
    from PIL import Image

    images = []
    for frame in islice(task.render_frames(policy.create_actor(Seed(seed)), seed), MAX_FRAMES):
        images.append(Image.fromarray(frame))
        images[-1].thumbnail((MAX_PIXELS_PER_SIDE, MAX_PIXELS_PER_SIDE))
    images[0].save(
        path, save_all=True, append_images=images[1:], duration=task.frame_duration_ms, loop=0
    )


def animate_in_subprocess(request: EvaluationRequest, path: Path) -> None:
    """Without a display, a renderer may abort its process instead of raising an exception."""
    # A child inherits the default method, and cannot resolve "loky", which a launcher may have set.
    set_start_method("spawn", force=True)
    with ProcessPoolExecutor(1) as executor:
        future = executor.submit(_try_animation, request.settings, request.overrides, path)
        try:
            failure = future.result()
        except BrokenExecutor:
            failure = "the renderer aborted its process"
    if failure:
        print(
            f"No video: {failure.rstrip('.')}.\nWithout a display, try xvfb-run or, for MuJoCo, "
            "MUJOCO_GL=egl or MUJOCO_GL=osmesa. animate=false skips the video."
        )


def _try_animation(
    settings: EvaluateConfig, overrides: Mapping[str, object], path: Path
) -> str | None:
    """Run in the subprocess. Return the error message, if rendering fails."""
    # A renderer that failed to start also prints tracebacks from its destructors.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        config, policy = settings.load_run(overrides)
        write_animation(create_evaluation_task(config), policy, config.run.seed, path)
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        return f"{type(error).__name__}: {error}"
    return None
