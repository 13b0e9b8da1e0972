import { once } from 'node:events';
import { open } from 'node:fs/promises';
import { createConnection, type Socket } from 'node:net';
import { homedir } from 'node:os';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { LoamError } from './error.js';

/** The most that the kernel takes. Node would cut a longer path short, and connect to that. */
const MAX_PATH_BYTES = 107;
const BACKLOG_WAIT_MS = 5;

/** Reads a variable as the command line does: an empty one is unset. */
export function variable(name: string): string | undefined {
  const value = process.env[name];
  return value === '' ? undefined : value;
}

function defaultHome(): string {
  if (process.geteuid?.() === 0) return '/var/lib/loam';
  const data = variable('XDG_DATA_HOME');
  return join(data && isAbsolute(data) ? data : join(homedir(), '.local/share'), 'loam');
}

/** The socket that the command line would use on the host. */
export function defaultSocket(): string {
  return variable('LOAM_SOCKET') ?? join(variable('LOAM_HOME') ?? defaultHome(), 'control.sock');
}

async function connect(path: string, signal?: AbortSignal): Promise<Socket> {
  for (;;) {
    signal?.throwIfAborted();
    const socket = createConnection(path);
    try {
      await once(socket, 'connect');
      return socket;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error;
      await sleep(BACKLOG_WAIT_MS);
    }
  }
}

/** Connects to a unix socket at a path of any length, waiting while its backlog is full. */
export async function dial(path: string, signal?: AbortSignal): Promise<Socket> {
  try {
    if (Buffer.byteLength(path) <= MAX_PATH_BYTES) return await connect(path, signal);
    const directory = await open(dirname(path));
    return await connect(`/proc/self/fd/${directory.fd}/${basename(path)}`, signal).finally(() => directory.close());
  } catch (cause) {
    signal?.throwIfAborted();
    const message =
      (cause as NodeJS.ErrnoException).code === 'EACCES'
        ? `permission to use ${JSON.stringify(path)} is denied; run as the daemon's user or join its group`
        : `no daemon answers at ${JSON.stringify(path)}; start one with "loam daemon --detach"`;
    throw new LoamError('unreachable', message, { cause });
  }
}
