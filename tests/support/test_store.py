from wheelforge.support.store import ensure_folder


def test_a_damaged_folder_is_made_again(tmp_path):
    told = []

    def ensure():
        return ensure_folder(
            tmp_path / "env", lambda new: (new / "f").write_text("whole"), again=lambda: told.append(1)
        )

    (ensure() / "f").write_text("cut")
    assert ((ensure() / "f").read_text(), told) == ("whole", [1])
