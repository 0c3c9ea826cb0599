import argparse
import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from pyrl._extras import import_extra
from pyrl.agents import load
from pyrl.agents.base import Agent
from pyrl.training.environments import make_from_id

_MOST_FRAMES = 20_000
_LEAST_SIDE = 160


def _picture(frame: Any) -> Any:
    """MinAtar renders ten by ten floats."""
    pixels = frame if frame.dtype == np.uint8 else (frame * 255).astype(np.uint8)
    zoom = -(-_LEAST_SIDE // min(pixels.shape[:2]))
    return pixels.repeat(zoom, 0).repeat(zoom, 1)


def _record(agent: Agent[Any], path: Path, seed: int) -> None:
    """One episode, streamed to the file."""
    import_extra("imageio_ffmpeg", "video")
    imageio = import_extra("imageio.v2", "video")
    env_id: Any = agent._source
    with make_from_id(env_id, agent.config.preprocess, render_mode="rgb_array") as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"video: {env_id} cannot render pictures")
        obs, _ = env.reset(seed=seed)
        fps = env.metadata.get("render_fps") or 20
        with imageio.get_writer(path.resolve(), fps=fps, macro_block_size=2) as video:
            for _ in range(_MOST_FRAMES):
                video.append_data(_picture(env.render()))
                obs, _, terminated, truncated, _ = env.step(agent.predict(obs))
                if terminated or truncated:
                    break


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pyrl eval", description="Play a trained agent's best actions."
    )
    parser.add_argument("path", metavar="DIR", type=Path, help="a run folder or a checkpoint")
    parser.add_argument("--episodes", "--eval-episodes", metavar="N", default=20, help="[20]")
    parser.add_argument("--seed", metavar="S", type=int, help="[the run's own evaluation seed]")
    parser.add_argument(
        "--video", action="store_true", help="record an episode beside the checkpoint"
    )
    parser.add_argument("--env", help="another id with the same spaces")
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args(words)
    path = flags.path.expanduser()
    with contextlib.closing(load(path, flags.env, device=flags.device)) as agent:
        print(agent.evaluate(flags.episodes, seed=flags.seed))
        if flags.video:
            seed = flags.seed or 0
            name = f"video-{agent.steps}-seed{seed}.mp4"
            video = path / name if path.is_dir() else path.with_name(f"{path.stem}-{name}")
            _record(agent, video, seed)
            print(f"Video: {video}")
