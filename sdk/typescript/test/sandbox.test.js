import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';

import { Sandbox } from '../dist/sandbox.js';
import { eventually, run, startDaemon } from './support/daemon.js';
import { makeImage } from './support/image.js';

const daemon = await startDaemon({ after });
const { loam } = daemon;
const busybox = await makeImage({ after });

async function open(t, options) {
  const sandbox = await Sandbox.open({ loam, ...options });
  t.after(() => sandbox.close());
  return sandbox;
}

const exists = (ref, path) => loam.call('ls', { ref, path }).then(Boolean, () => false);

for (const [place, image] of Object.entries({ host: undefined, container: busybox })) {
  describe(`commands in a ${place}`, () => {
    test('see the routes, their input and their variables, and not ours', async (t) => {
      process.env.MODEL_KEY = 'private';
      const sandbox = await open(t, { sandbox: `${place}-routes`, user: 'ada', image, env: { A: 'one' } });
      const odd = `it's "$(x)"\n\\ é\n`;
      const result = await sandbox.exec(
        `cat > /outputs/in; printf '%s|' "$PWD" "$A" "$B" "$MODEL_KEY"; ls /in-image 2>/dev/null; echo oops >&2; exit 3`,
        { cwd: '/memories', env: { B: odd }, stdin: 'given\n' },
      );
      assert.equal(result.stdout, `/memories|one|${odd}||${image ? '/in-image\n' : ''}`);
      assert.deepEqual([result.stderr, result.exitCode, result.timedOut], ['oops\n', 3, false]);
      assert.equal(await daemon.cli('cat', `${sandbox.name}:/outputs/in`), 'given\n');
    });

    test('end at the time limit, even if they ignore signals', async (t) => {
      const sandbox = await open(t, { sandbox: `${place}-limit`, image });
      const result = await sandbox.exec('trap "" TERM; sleep 1000 & sleep 1000', { timeoutMs: 300 });
      assert.deepEqual([result.timedOut, result.exitCode], [true, 143]);
      assert.equal((await run('podman', ['ps', '--quiet'])).stdout, '');
    });
  });
}

test('a sandbox is mounted once, outlives a restart of the worker, and is saved by close', async () => {
  const sandbox = await Sandbox.open({ loam, sandbox: 'once', secrets: { token: btoa('s3') } });
  await sandbox.exec('echo kept > /scratch/note; echo work > file');
  await loam.call('restart', {});
  assert.equal((await sandbox.exec('cat /scratch/note /secrets/token')).stdout, 'kept\ns3');
  assert.deepEqual(await loam.call('log', { ref: 'once' }), []);
  await Promise.all([sandbox.close(), sandbox.close()]);
  assert.ok(!(await daemon.mounted()).includes('once'));
  assert.equal(await daemon.cli('cat', 'once@latest:/workspace/file'), 'work\n');
  await assert.rejects(sandbox.exec('true'), { code: 'usage', message: /was closed/ });
});

test('an ephemeral sandbox runs commands, and goes when it is closed', async () => {
  const sandbox = await Sandbox.open({ loam, sandbox: 'brief', ephemeral: true });
  await sandbox.exec('echo here > file');
  assert.equal((await sandbox.exec('cat file')).stdout, 'here\n');
  await sandbox.close();
  await assert.rejects(sandbox.exec('true'), /was closed/);
  await assert.rejects(loam.call('log', { ref: 'brief' }), { code: 'not_found' });
});

test('output past the bound keeps its start and its end', async (t) => {
  const sandbox = await open(t, { sandbox: 'bound', maxOutputBytes: 16 });
  const long = await sandbox.exec('printf start...; head -c 5000000 /dev/zero; printf .....end');
  assert.deepEqual([long.stdout, long.truncated], ['start...\n[5000000 bytes left out]\n.....end', true]);
  const full = await sandbox.exec(['printf', '1234567é1234567']);
  assert.deepEqual([full.output, full.truncated], ['1234567é1234567', false]);
});

test('a signal cancels one command, and close the rest', async (t) => {
  const sandbox = await open(t, { sandbox: 'cancel' });
  const cancel = new AbortController();
  const first = assert.rejects(sandbox.exec('touch a; sleep 1000', { signal: cancel.signal }), /enough/);
  const second = assert.rejects(sandbox.exec('touch b; sleep 1000'), /was closed/);
  for (const name of 'ab') await eventually('it runs', () => exists('cancel', `/workspace/${name}`));
  cancel.abort(new Error('enough'));
  await first;
  await sandbox.close();
  await second;
  assert.ok(!(await daemon.mounted()).includes('cancel'));
});

test('a command that Loam cannot start is an error, not an exit code', async (t) => {
  const missing = await open(t, { sandbox: 'errors', image: 'localhost/missing:1' });
  await assert.rejects(missing.exec('true'), { code: 'failed', message: /could not be started.*missing:1/ });
  const misnamed = await open(t, { sandbox: 'errors', image: '-x' });
  await assert.rejects(misnamed.exec('true'), { code: 'usage', message: /not the name of an image/ });

  const sandbox = await open(t, { sandbox: 'errors' });
  assert.equal((await sandbox.exec(['no-such-program'])).exitCode, 127);
  assert.notEqual((await sandbox.exec('touch wrong', { cwd: 'missing' })).exitCode, 0);
  assert.ok(!(await exists('errors', '/workspace/wrong')));
  await assert.rejects(sandbox.exec('echo \0'), { code: 'usage' });
  await assert.rejects(sandbox.exec('true', { env: { 'A;B': '' } }), { code: 'usage' });
  await assert.rejects(sandbox.exec('true', { timeoutMs: NaN }), { code: 'usage' });
  await loam.call('unmount', { sandbox: 'errors' });
  await assert.rejects(sandbox.exec('true'), { code: 'unreachable', message: /no longer mounted/ });
});
