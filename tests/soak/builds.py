"""Kills in builds. A build switches all of its images and says so, or none and says that."""

import time

from tests.support.images import BUILD_PATIENCE, begin, build, finish, images, write_recipe
from tests.support.podman import BASE, Store
from tests.support.waiting import until


def kit(home, kills):
    def in_use():
        (found,) = [each for each in images(home).values() if each["kind"] == "network-filter"]
        assert found["imagePresent"]
        return [found["image"]]

    home.open()
    _interrupt(home, kills, "network-filter", in_use)
    assert len([each for each in (home.home / "kits").iterdir() if each.is_dir()]) <= 2


def recipes(home, kills):
    """The toolbox and an addon on it, which must switch together."""

    def in_use():
        tree = images(home)
        assert tree["toolbox"]["imagePresent"] and tree["addon:extra"]["imagePresent"]
        write_recipe(home, "toolbox", f"FROM base\nRUN echo {home.kills} > /generation\n")
        return [tree["toolbox"]["image"], tree["addon:extra"]["image"]]

    podman = Store(home)
    home.configure(toolbox_base=BASE)
    write_recipe(home, "toolbox", "FROM base\n")
    write_recipe(home, "addon:extra", "RUN echo 1 > /etc/portside-version\n")
    home.open()
    _interrupt(home, kills, "toolbox", in_use, first="addon:extra")
    until(lambda: not podman.containers(), "the containers to be removed", BUILD_PATIENCE)


def _interrupt(home, kills, target, in_use, first=None):
    build(home, first or target)
    in_use()
    began = time.monotonic()
    build(home, target)
    seconds = time.monotonic() - began
    while home.kills < kills:
        before = in_use()
        number = begin(home, target)
        time.sleep(seconds * home.chance.triangular(0, 1.3, 1))
        home.strike(0)
        home.revive(kills)
        done = finish(home, number)
        switched = {old != new for old, new in zip(before, in_use(), strict=True)}
        assert switched == {done["state"] == "succeeded"}, (switched, done)
        assert done["state"] == "succeeded" or "daemon ended" in done["error"], done
        home.did[f"builds {done['state']}"] += 1
        seconds *= 0.85 if done["state"] == "succeeded" else 1.2  # closes in on the switch
    build(home, target)
