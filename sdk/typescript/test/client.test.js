import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, symlink } from 'node:fs/promises';
import { createConnection, createServer } from 'node:net';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { after, test } from 'node:test';

import { Loam, LoamError } from '@loamfs/loam';

import { eventually, run, startDaemon } from './support/daemon.js';

const daemon = await startDaemon({ after });
const { loam } = daemon;

/** A client of a socket whose connections `serve` handles, given each one and its number. */
async function clientOf(t, serve) {
  const socket = join(daemon.dir, randomUUID());
  let count = 0;
  const server = createServer((connection) => serve(connection.on('error', Boolean), count++)).listen(socket);
  await once(server, 'listening');
  t.after(() => server.close());
  return new Loam({ socket });
}

/** Passes a connection on to the daemon, and breaks it after this many bytes of the reply. */
function relay(connection, limit = Infinity) {
  const upstream = createConnection(loam.socket).on('error', Boolean);
  connection.pipe(upstream);
  upstream.on('end', () => connection.end());
  upstream.on('data', (chunk) => {
    if (chunk.length > limit) {
      connection.end(chunk.subarray(0, limit));
      upstream.destroy();
    } else {
      connection.write(chunk);
      limit -= chunk.length;
    }
  });
}

test('bodies, queries, lists and tenants reach the daemon as they were given', async () => {
  const user = 'auth0|é +&=?#%';
  const acme = new Loam({ socket: loam.socket, tenant: 'acme' });
  await acme.call('create', { sandbox: 'fields', user });
  await acme.call('snapshot', { ref: 'fields', name: 'v1', labels: { a: '1,2', b: '3' } });
  await acme.call('snapshot', { ref: 'fields', name: 'v2', labels: { a: '1,2' } });
  const names = (entries) => entries.map(({ name }) => name);
  assert.deepEqual(names(await acme.call('list', { user })), ['fields']);
  assert.deepEqual(names(await acme.call('log', { ref: 'fields', label: ['a=1,2', 'b=3'] })), ['v1']);
  assert.deepEqual(await loam.call('list', { user }), []);
});

test('failures have a code and one line', async (t) => {
  await loam.call('create', { sandbox: 'failures' });
  const cases = [
    ['conflict', /failures/, () => loam.call('create', { sandbox: 'failures' })],
    ['not_found', /nobody/, () => loam.call('log', { ref: 'nobody' })],
    ['not_found', /nobody/, () => text(loam.download('cat', { ref: 'nobody', path: '/workspace/a' }))],
    ['not_found', /nobody/, () => loam.startRun({ sandbox: 'nobody', existing: true })],
    ['usage', /surplus/, () => loam.call('log', { ref: 'failures', surplus: 1 })],
    ['usage', /surplus/, () => loam.call('snapshot', { ref: 'failures', surplus: 1 })],
    ['usage', /no operation/, () => loam.call('toString', {})],
    ['usage', /user is not valid Unicode/, () => loam.call('create', { sandbox: 'a', user: '\ud800' })],
    ['usage', /user is not valid Unicode/, () => loam.call('list', { user: '\ud800' })],
    ['refused', /too long/, () => loam.call('list', { user: 'x'.repeat(70_000) })],
    ['unreachable', /no daemon answers.*loam daemon/, () => new Loam().call('status', {})],
  ];
  for (const [code, message, attempt] of cases) {
    await assert.rejects(attempt, (error) => error instanceof LoamError && !error.message.includes('\n'));
    await assert.rejects(attempt, { code, message });
  }
  for (const status of ['200 OK', '404 Not Found']) {
    const other = await clientOf(t, (c) => c.resume().end(`HTTP/1.1 ${status}\r\nContent-Length: 2\r\n\r\nhi`));
    await assert.rejects(other.call('status', {}), { code: 'failed', message: /not a reply of Loam's/ });
  }
});

test('a change takes effect once, whether the caller repeats it or its reply is lost', async (t) => {
  await loam.call('create', { sandbox: 'once' });
  const append = (client, options) => client.call('append-transcript', { sandbox: 'once', content: '{}\n' }, options);
  const key = { idempotencyKey: 'clé 1' };
  assert.deepEqual(await append(loam, key), await append(loam, key));
  await assert.rejects(loam.call('snapshot', { ref: 'once' }, key), { code: 'conflict' });

  const flaky = await clientOf(t, (connection, number) => relay(connection, [0, 150][number]));
  assert.equal((await append(flaky)).entries, 2);
  const broken = await clientOf(t, (connection) => relay(connection, 0));
  await assert.rejects(append(broken), { code: 'unreachable', message: /lost the daemon/ });
});

test('bytes go up and come down whole, or the call fails', async (t) => {
  await loam.call('create', { sandbox: 'bytes' });
  const content = randomBytes(3 << 20);
  async function* stream(failure) {
    yield content;
    if (failure) throw failure;
  }
  const blob = { sandbox: 'bytes', name: 'blob' };
  await loam.call('save-artifact', { ...blob, content: stream() });
  await assert.rejects(loam.call('save-artifact', { ...blob, content: stream(new Error('bad disk')) }), /bad disk/);
  for (const refused of [content.subarray(0, 200_000), content, stream()]) {
    const early = loam.call('save-artifact', { sandbox: 'nobody', name: 'blob', content: refused });
    await assert.rejects(early, { code: 'not_found' });
  }
  assert.equal((await loam.call('artifact-versions', blob)).length, 1);
  assert.ok(content.equals(await buffer(loam.download('get-artifact', blob))));

  const cut = await clientOf(t, (connection, number) => relay(connection, [1 << 20][number]));
  await assert.rejects(buffer(cut.download('get-artifact', blob)), { code: 'unreachable' });
  const removed = await clientOf(t, async (connection, number) => {
    if (number > 0) await loam.call('remove-artifact', blob);
    relay(connection, [1 << 20][number]);
  });
  await assert.rejects(buffer(removed.download('get-artifact', blob)), { code: 'not_found' });
});

test('the file API, gc, erase and the audit record are all within reach', async () => {
  const loam = new Loam({ socket: daemon.loam.socket, tenant: 'upkeep', actor: 'é 7' });
  const file = { ref: 'files', path: '/workspace/d/a.txt' };
  await loam.call('create', { sandbox: 'files', user: 'ada' });
  await loam.call('write-file', { ...file, content: 'one two' });
  await loam.call('edit-file', { ...file, old: 'two', new: '2' });
  assert.equal(await text(loam.download('cat', { ...file, offset: 4 })), '2');
  assert.match(JSON.stringify(await loam.call('glob', { ref: 'files', pattern: '**/*.txt' })), /a\.txt/);
  assert.match(JSON.stringify(await loam.call('grep', { ref: 'files', pattern: '\\d' })), /one 2/);
  assert.equal((await loam.call('delete-file', file)).deleted, 1);

  const created = async () => {
    const all = [];
    for await (const { ref, actor, erased } of loam.audit({ action: ['create'] })) all.push([ref, actor, erased]);
    return all;
  };
  assert.deepEqual(await created(), [['files', 'é 7', undefined]]);
  await loam.call('erase', { user: 'ada', yes: true });
  await loam.call('gc', {});
  assert.deepEqual(await loam.call('list', {}), []);
  assert.deepEqual(await created(), [[undefined, undefined, true]]);
  assert.deepEqual((await loam.call('verify-audit', {})).problems, []);
});

test('events come once each, through a broken connection and a restart of the worker', async (t) => {
  await loam.call('create', { sandbox: 'events' });
  const snapshot = (name) => loam.call('snapshot', { ref: 'events', name });
  await snapshot('before');
  const cancel = new AbortController();
  const flaky = await clientOf(t, (connection, number) => relay(connection, [1200][number]));
  const events = await flaky.events({ sandbox: 'events', action: ['snapshot'] }, cancel);
  for (const name of 'abcd') await snapshot(name);
  await loam.call('restart', {});
  await snapshot('e');
  for (const name of 'abcde') assert.equal((await events.next()).value.name, name);
  const waiting = events.next();
  cancel.abort(new Error('enough'));
  await assert.rejects(waiting, /enough/);

  const cut = await clientOf(t, (connection) => relay(connection, 1200));
  await assert.rejects(Readable.from(cut.audit()).toArray(), { code: 'unreachable' });
});

test('a daemon that does not know an operation or a field names both versions, and so does a client that cannot read a reply', async (t) => {
  const { version } = await loam.call('status', {});
  // This passes for a client from the future.
  const newer = await clientOf(t, (connection) => {
    const upstream = createConnection(loam.socket).on('error', Boolean);
    connection.on('data', (chunk) =>
      upstream.write(
        String(chunk)
          .replace('/v1/tree', '/v1/new')
          .replace(/(Loam-Version: v)\d+/, (_, name) => `${name}99`),
      ),
    );
    connection.on('close', () => upstream.destroy());
    upstream.pipe(connection);
  });
  assert.equal((await newer.call('status', {})).version, version);
  for (const attempt of [() => newer.call('tree', {}), () => newer.call('snapshot', { ref: 'a', novel: true })]) {
    await assert.rejects(
      attempt,
      ({ code, message }) => code === 'usage' && message.includes(version) && /"v99\./.test(message),
    );
  }
  const other = await clientOf(t, (c) =>
    c.resume().end('HTTP/1.1 200 OK\r\nLoam-Version: v99\r\nContent-Length: 2\r\n\r\nhi'),
  );
  await assert.rejects(other.call('status', {}), { code: 'failed', message: /daemon is version "v99" and the client/ });
});

test('a signal cancels a call that gets no answer', async (t) => {
  const cancel = new AbortController();
  const silent = await clientOf(t, (connection) => connection.on('data', () => cancel.abort(new Error('enough'))));
  await assert.rejects(silent.call('status', {}, cancel), /enough/);
});

test('a socket may have a path that is too long for the kernel', async () => {
  const deep = join(daemon.dir, 'd'.repeat(120));
  await mkdir(deep);
  await symlink(daemon.home, join(deep, 'home'));
  const status = await new Loam({ socket: join(deep, 'home/control.sock') }).call('status', {});
  assert.equal(status.home, daemon.home);
});

test('a run that is never ended lets its process exit, and ends with it', async () => {
  const script = `
    import { Loam } from '@loamfs/loam';
    const loam = new Loam();
    await loam.startRun({ sandbox: 'forgotten' });
    console.log((await loam.call('status', {})).mounts[0].runs);`;
  const { stdout } = await run(process.execPath, ['--input-type=module', '--eval', script], { env: daemon.env });
  assert.equal(stdout, '1\n');
  await eventually('it is unmounted', async () => (await daemon.mounted()).length === 0);
});
