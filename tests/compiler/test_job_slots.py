import threading
import time

from wheelforge.compiler.launcher.settings import Settings
from wheelforge.compiler.launcher.slots import JobSlots


def test_a_long_file_gets_the_next_slot(tmp_path):
    (tmp_path / "0").touch()
    order = []

    def slot(source):
        return JobSlots(Settings(None, "", str(tmp_path), 1, "", {}, long_files=["long.cu"], source=source))

    def compile_file(source):
        with slot(source):
            order.append(source)

    threads = [threading.Thread(target=compile_file, args=[name]) for name in (*"abcde", "long.cu")]
    with slot("first.cu"):
        for thread in threads:
            thread.start()
        time.sleep(0.5)
    for thread in threads:
        thread.join()
    assert (order[0], len(order)) == ("long.cu", 6)
