"""Writing WebDataset shards."""

import io
import tarfile


def write_shard(path, members):
    """Write `(name, value)` pairs to a tar file. A value is text, bytes, or the type and target of a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, value in members:
            header = tarfile.TarInfo(name)
            if isinstance(value, tuple):
                header.type, header.linkname = value
                archive.addfile(header)
            else:
                content = value if isinstance(value, bytes) else value.encode()
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))
    return path
