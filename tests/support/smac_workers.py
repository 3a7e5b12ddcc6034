"""Starts workers that share one seed in each possible way, and prints their episodes as JSON."""

import json
import multiprocessing
import os

from simyard.smac import StarCraft2Env
from tests.support.smac import finish_episode, play_episodes

MAP_NAMES = ("3m", "protoss_5_vs_5")
SEED = 1


def send_episodes(connection, inherited_env):
    """Send the checksums of new envs' episodes, and of the inherited env's current and next one."""
    result = {name: play_episodes(StarCraft2Env(name, seed=SEED)) for name in MAP_NAMES}
    result["inherited_current"] = finish_episode(inherited_env)
    result["inherited_next"] = play_episodes(inherited_env)
    connection.send(result)


def main():
    """Run two workers for each start method in turn, and then two direct forks."""
    env = StarCraft2Env(MAP_NAMES[1], seed=SEED, debug=True)  # other arguments than the new envs
    env.reset()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    results = []
    for method in ("fork", "forkserver", "spawn"):
        for _ in range(2):
            context = multiprocessing.get_context(method)
            process = context.Process(target=send_episodes, args=(sender, env), name="worker")
            process.start()
            process.join()
            assert process.exitcode == 0
            results.append(receiver.recv())
    for _ in range(2):
        pid = os.fork()
        if not pid:
            send_episodes(sender, env)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        results.append(receiver.recv())
    print(json.dumps({"workers": results, "parent_current": finish_episode(env)}))


if __name__ == "__main__":
    main()
