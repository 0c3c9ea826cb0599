import numpy as np
import pytest
from gymnasium import spaces

import pyrl
from tests.reference.replay import row, same, stack
from tests.replay.helpers import box, by_id, count, counting_buffer


def test_an_export_rebuilds_the_same_windows():
    buffer, rebuilt = counting_buffer(steps=4, n_step=3), counting_buffer(n_step=3)
    buffer.end_episodes()
    count(buffer, 4, 7)
    rebuilt.extend(*buffer.export()[:6])
    assert by_id(rebuilt, "discount") == by_id(buffer, "discount")
    assert counting_buffer().export().obs.shape == (0, 1)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Two episodes. The first just stops, at the observation that the second starts from."""
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def episode(start, stop, terminates):
        steps = np.arange(start, stop + 1)
        return EpisodeBuffer(
            observations={"at": steps, "pair": (steps[:, None].astype(np.float32), steps % 2)},
            actions=steps[:-1] % 2,
            rewards=steps[:-1] * 1.0,
            terminations=(steps[1:] == stop) & terminates,
            truncations=np.zeros(stop - start, bool),
        )

    pair = spaces.Tuple([box(1), spaces.Discrete(2)])
    with pytest.warns(UserWarning, match="None"):
        return minari.create_dataset_from_buffers(
            "toy/count-v0",
            [episode(0, 3, False), episode(3, 5, True)],
            observation_space=spaces.Dict(at=spaces.Discrete(9), pair=pair),
            action_space=spaces.Discrete(2),
        )


def test_a_minari_dataset_loads_by_object_id_or_folder(dataset, tmp_path):
    folder = tmp_path / "toy/count-v0"
    for source in (dataset, "toy/count-v0", folder, str(folder / "data")):
        buffer = pyrl.PrioritizedReplayBuffer.from_minari(source, n_step=9, gamma=1)
        assert len(buffer) == buffer.capacity == 5
        assert by_id(buffer, "reward") == {0: 3, 1: 3, 2: 2, 3: 7, 4: 4}
        assert by_id(buffer, "discount") == {0: 1, 1: 1, 2: 1, 3: 0, 4: 0}
    following = [row(each.observations, t + 1) for each in dataset for t in range(len(each))]
    assert same(buffer.export().next_obs, stack(following))
    with pytest.raises(FileNotFoundError, match="minari download"):
        pyrl.ReplayBuffer.from_minari("toy/other-v0")
