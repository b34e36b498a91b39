import pytest


@pytest.fixture
def save(tmp_path):
    """Write lines, or bytes, to a file and give its path."""

    def write(*lines, name="data.csv"):
        path = tmp_path / name
        is_raw = len(lines) == 1 and isinstance(lines[0], bytes)
        path.write_bytes(lines[0] if is_raw else "".join(f"{line}\n" for line in lines).encode())
        return path

    return write
