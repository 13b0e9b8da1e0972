import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmod, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

import { Loam } from '@loamfs/loam';

assert.ok(process.env.LOAM_TEST_CLEAN, 'run the tests with test/run, which gives them a clean environment');

export const binary = process.env.LOAM_TEST_BINARY;
export const run = promisify(execFile);

/** Waits until a condition holds, and returns its value. */
export async function eventually(what, condition) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(20)) {
    const value = await condition();
    if (value) return value;
  }
  assert.fail(`waited in vain until ${what}`);
}

/**
 * Starts a daemon in a temporary home. Give it a test's context, or `{ after }` for a whole file.
 * It is stopped afterwards, which unmounts, and by the kernel if this process dies first.
 */
export async function startDaemon(scope, { policy } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'daemon-'));
  await chmod(dir, 0o755);
  const home = join(dir, 'home');
  const flags = [];
  if (policy) {
    await writeFile(join(dir, 'policy.toml'), policy);
    flags.push('--policy', join(dir, 'policy.toml'));
  }
  const daemon = spawn('setpriv', ['--pdeathsig', 'TERM', binary, 'daemon', '--home', home, ...flags]);
  let log = '';
  for (const stream of [daemon.stdout, daemon.stderr]) stream.on('data', (chunk) => (log += chunk));
  const exited = once(daemon, 'exit');
  // A file's `after` runs only once nothing keeps the process alive.
  for (const handle of [daemon, daemon.stdout, daemon.stderr]) handle.unref();
  const stop = async () => {
    daemon.ref();
    daemon.kill();
    await exited;
  };
  scope.after(async () => {
    await stop();
    assert.doesNotMatch(log, /panic/);
    assert.ok(!(await readFile('/proc/self/mounts', 'utf8')).includes(home), 'the daemon left mounts');
    await rm(dir, { recursive: true });
  });

  const loam = new Loam({ socket: join(home, 'control.sock') });
  await eventually('the daemon answers', () => {
    assert.equal(daemon.exitCode, null, log);
    return loam.call('status', {}).catch(() => false);
  });
  const env = { ...process.env, LOAM_HOME: home };
  return {
    loam,
    dir,
    home,
    stop,
    /** For a child process that should find this daemon by default. */
    env,
    /** Runs the command line, and returns what it printed. */
    cli: async (...args) => (await run(binary, args, { cwd: dir, env })).stdout,
    /** The names of the sandboxes that are mounted. */
    mounted: async () => (await loam.call('status', {})).mounts.map(({ sandbox }) => sandbox),
  };
}
