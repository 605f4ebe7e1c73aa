"""Copy a task's output to its rank's log. Of output over the size cap, the head and the tail are kept.

The task writes to a pipe that the keeper always drains, so it waits for nothing but the local disk. If it were
given the file itself, `echo > /dev/stderr` would truncate its log, and `yes` would fill the disk.
"""

import os

READ_BYTES = 64 * 1024
_MAX_PIPE_BYTES = 1 << 20


class OutputPipe:
    """The pipe that is one task's stdout and stderr, and the log file that it is copied to."""

    def __init__(self, path: str, head_bytes: int, tail_bytes: int) -> None:
        # The keeper holds the write end open too. It learns of the task's end by reaping it, never by end of
        # file.
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.wrote = False
        self.unwritten_bytes = 0
        self._path = path
        self._file: int | None = None
        self._head_bytes = head_bytes
        self._head_bytes_left = head_bytes
        self._tail_bytes = tail_bytes
        self._tail = bytearray()
        self._gap_bytes = 0
        self._disk_failed = False

    def copy(self) -> int:
        """Copy one read's worth of output to the log, and return the number of bytes read."""
        try:
            data = os.read(self.reader, READ_BYTES)
        except BlockingIOError:
            return 0
        self.wrote = True
        kept = self._keep_in_head(data)
        if kept < len(data):
            self._tail += data[kept:]
            excess = max(0, len(self._tail) - self._tail_bytes)
            del self._tail[:excess]
            self._gap_bytes += excess
        return len(data)

    def close(self) -> None:
        """Drain the pipe, and append the buffered tail to the log."""
        for _ in range(_MAX_PIPE_BYTES // READ_BYTES):
            if self.copy() < READ_BYTES:
                break
        os.close(self.reader)
        os.close(self.writer)
        if self._gap_bytes:
            cause = "the node's disk was full" if self._disk_failed else "the log passed the node's log_cap"
            self._write(f"\n[rota: {self._gap_bytes} bytes are left out here, as {cause}]\n".encode())
        if self._tail:
            self.unwritten_bytes = len(self._tail) - self._write(bytes(self._tail))
        if self._disk_failed:
            self.unwritten_bytes += self._gap_bytes
        if self._file is not None:
            os.close(self._file)

    def _keep_in_head(self, data: bytes) -> int:
        if self._disk_failed or not self._open():
            return 0
        kept = self._write(data[: self._head_bytes_left])
        self._head_bytes_left -= kept
        return kept

    def _open(self) -> bool:
        """Open the log file if it is not open. This waits for the first output, so a silent job costs no file."""
        if self._file is None:
            try:
                self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            except OSError:
                self._disk_failed = True
                return False
            self._head_bytes_left = max(0, self._head_bytes - os.fstat(self._file).st_size)
        return True

    def _write(self, data: bytes) -> int:
        written = 0
        try:
            while written < len(data) and self._open() and self._file is not None:
                written += os.write(self._file, data[written:])
        except OSError:
            self._disk_failed = True
        return written
