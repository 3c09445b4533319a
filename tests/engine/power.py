"""A model of what a disk holds after a power cut: what was flushed, and any part of the rest.

Flushing a file keeps its content, and flushing a folder keeps its list of names. A rename is kept or lost whole.
"""

import os
import shutil
import stat
from pathlib import Path


class Disk:
    """Watches one folder, all of which is taken to be flushed at the start. `fsync` stands in for `os.fsync`."""

    def __init__(self, root):
        self.root = Path(root)
        self._open = {}  # Holding a file open keeps its inode number from being used again.
        self._names, self._contents = {}, {}
        self._top = self._hold(self.root)
        for path in [self.root, *self.root.rglob("*")]:
            self._keep(self._open[self._hold(path)])

    def close(self):
        for descriptor in self._open.values():
            os.close(descriptor)

    def fsync(self, descriptor):
        paths = [self.root, *self.root.rglob("*")]
        if path := next((path for path in paths if os.path.samestat(path.stat(), os.fstat(descriptor))), None):
            self._keep(self._open[self._hold(path)])

    def _hold(self, path, folder=None):
        inode = os.stat(path, dir_fd=folder).st_ino
        if inode not in self._open:
            self._open[inode] = os.open(path, os.O_RDONLY, dir_fd=folder)
        return inode

    def _is_folder(self, inode):
        return stat.S_ISDIR(os.fstat(self._open[inode]).st_mode)

    def _read(self, inode):
        return os.pread(self._open[inode], os.fstat(self._open[inode]).st_size, 0)

    def _keep(self, descriptor):
        inode = os.fstat(descriptor).st_ino
        if self._is_folder(inode):
            self._names[inode] = {name: self._hold(name, descriptor) for name in os.listdir(descriptor)}
        else:
            self._contents[inode] = self._read(inode)

    def _flushed_files(self, folder, prefix=""):
        for name, inode in self._names.get(folder, {}).items():
            if self._is_folder(inode):
                yield from self._flushed_files(inode, f"{prefix}{name}/")
            else:
                yield prefix + name, inode

    def after_cut(self, survives):
        """Return the files, by path. `survives(path)` says whether an unflushed change to that file's name is kept.

        Content that was not flushed comes back with the right size and the wrong bytes.
        """
        flushed = dict(self._flushed_files(self._top))
        now = {str(p.relative_to(self.root)): self._hold(p) for p in sorted(self.root.rglob("*")) if p.is_file()}
        kept = {inode: survives(path) for path, inode in [*sorted(flushed.items()), *now.items()]}
        files = {path: inode for path, inode in flushed.items() if not kept[inode]}
        files |= {path: inode for path, inode in now.items() if kept[inode]}
        return {path: self._contents.get(inode, bytes(len(self._read(inode)))) for path, inode in files.items()}


def restore(root, files):
    """Make a folder hold just these files."""
    shutil.rmtree(root)
    root.mkdir()
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
