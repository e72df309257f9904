// Half of a YAML file is often valid YAML, and `kubectl get ... > file` leaves the file empty for a second. No delay
// is long enough to tell, but the kernel knows: it grants a read lease only while nobody has the file open to write.
import koffi from 'koffi';

const F_SETSIG = 10;
const F_SETLEASE = 1024;
const F_RDLCK = 0;
const SIGURG = 23;
const EAGAIN = 11;

const fcntl = koffi.load(null).func('int fcntl(int descriptor, int command, ...)');

/**
 * After `granted`, writers wait until the descriptor is closed. `unavailable` means that the file is another user's
 * and we lack CAP_LEASE, or that its file system has no leases.
 */
export function takeReadLease(descriptor: number): 'granted' | 'being-written' | 'unavailable' {
  // A waiting writer signals the holder. The default SIGIO would end the process, whereas SIGURG is ignored.
  if (fcntl(descriptor, F_SETSIG, 'int', SIGURG) !== 0) return 'unavailable';
  if (fcntl(descriptor, F_SETLEASE, 'int', F_RDLCK) === 0) return 'granted';
  return koffi.errno() === EAGAIN ? 'being-written' : 'unavailable';
}
