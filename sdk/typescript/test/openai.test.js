import assert from 'node:assert/strict';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { after, beforeEach, test } from 'node:test';

import { LoamSandboxClient } from '@loamfs/loam/openai';
import { run as runAgent, RunState, tool } from '@openai/agents';
import * as sdk from '@openai/agents/sandbox';
import { z } from 'zod';

import { run, startDaemon } from './support/daemon.js';
import { runExample } from './support/example.js';
import { makeImage } from './support/image.js';
import { call, startModel } from './support/model.js';

const daemon = await startDaemon({ after });
const { loam } = daemon;
process.chdir(daemon.dir);

function itemOf(block) {
  const { id, name, input } = block;
  const status = 'completed';
  if (name === 'apply_patch') return { type: 'apply_patch_call', id, call_id: id, status, operation: input };
  if (name) return { type: 'function_call', id, call_id: id, status, name, arguments: JSON.stringify(input) };
  const content = [{ type: 'output_text', text: block, annotations: [] }];
  return { type: 'message', id: 'message', role: 'assistant', status, content };
}
const responses = { path: /^\/responses$/, reply: (blocks) => ({ id: 'response', output: blocks.map(itemOf) }) };
const model = await startModel({ after }, responses);
const modelEnv = { OPENAI_API_KEY: 'dummy', OPENAI_BASE_URL: model.url };
Object.assign(process.env, modelEnv);
beforeEach(() => model.clear());

const sh = (cmd, more) => call('exec_command', { cmd, ...more });
const patch = (type, path, diff) => call('apply_patch', { type: `${type}_file`, path, diff });
const cat = (ref, path) => daemon.cli('cat', `${ref}:${path}`);
const names = async (user) => (await loam.call('list', { user })).map(({ name }) => name);
const file = (content, more) => sdk.file({ content, ...more });
const agentWith = (defaultManifest, more) => new sdk.SandboxAgent({ name: 'agent', defaultManifest, ...more });

/** Runs the SDK's loop through these steps. `heard` is the results of tools, as the model last received them. */
async function converse(agent, sandbox, steps, input = 'go') {
  model.script(...steps);
  const result = await runAgent(agent, input, { sandbox, maxTurns: 20 });
  const heard = model.requests.at(-1).input.filter(({ type }) => type?.endsWith('_output'));
  return { result, heard: heard.map(({ status, output }) => `${status}: ${JSON.stringify(output)}`) };
}

async function open(t, options, args) {
  const session = await new LoamSandboxClient({ loam, ...options }).create(args);
  t.after(() => session.close());
  return session;
}

for (const place of ['host', 'container']) {
  test(`a run's commands in a ${place} and its patches share one mount, which ends in a turn`, async (t) => {
    const image = place === 'container' ? await makeImage(t) : undefined;
    const turns = [];
    const client = new LoamSandboxClient({ loam, sandbox: place, image, onTurn: (turn) => turns.push(turn) });
    const agent = agentWith({ entries: { 'src/a.txt': file('one\n') }, environment: { WHO: async () => 'ada' } });
    const { heard } = await converse(agent, { client }, [
      sh('cat a.txt; echo $WHO $OPENAI_API_KEY; ls /in-image; echo kept > /scratch/note; exit 3', { workdir: 'src' }),
      patch('update', 'src/a.txt', '@@\n-one\n+two\n'),
      patch('create', '/outputs/new/b.txt', '+made\n+'),
      sh('cat src/a.txt /outputs/new/b.txt /scratch/note'),
      'done',
    ]);
    assert.match(heard[0], /exited with code 3.*one\\nada\\n/);
    assert.equal(heard[0].includes('No such file'), !image);
    assert.match(heard[3], /two\\nmade\\nkept\\n/);
    assert.deepEqual(
      turns.map(({ artifacts }) => artifacts.map(({ name }) => name)),
      [['new/b.txt']],
    );
    assert.deepEqual(await daemon.mounted(), []);

    // The next run resumes, and the manifest does not undo the first one's work.
    const next = await converse(agent, { client }, [patch('delete', '/outputs/new/b.txt'), 'done']);
    assert.match(next.heard[0], /^completed/);
    assert.equal(await cat(`${place}@turn`, '/workspace/src/a.txt'), 'two\n');
    await assert.rejects(cat(`${place}@turn`, '/outputs/new/b.txt'), { code: 3 });
  });
}

test('the model hears of every write and command that failed', async () => {
  const manifest = { route: [{ path: '/workspace/small', quota: '1MiB' }] };
  const client = new LoamSandboxClient({ loam, sandbox: 'failures', manifest, timeoutMs: 3000 });
  const agent = agentWith({ entries: { a: file('one\n'), binary: file(Uint8Array.of(0xff, 10)) } });
  const cases = [
    [patch('create', 'a', '+other'), /^failed.*exists/],
    [patch('create', '/etc/loam-test', '+other'), /^failed.*route/],
    [patch('create', 'small/big', `+${'x'.repeat(2 << 20)}`), /^failed.*(quota|space)/],
    [patch('update', 'a', '@@\n-absent\n+other\n'), /^failed/],
    [patch('update', 'binary', '@@\n+other\n'), /^failed.*not UTF-8/],
    [patch('update', 'missing', '@@\n+other\n'), /^failed.*missing/],
    [patch('delete', 'missing'), /^failed.*missing/],
    [sh('true', { tty: true }), /cannot honour tty/],
    [sh('sleep 1000'), /stopped at the time limit/],
    [sh('seq 100000', { max_output_tokens: 50 }), /tokens truncated.*100000/],
  ];
  const { heard } = await converse(agent, { client }, [...cases.map(([step]) => step), 'done']);
  for (const [i, [, expected]] of cases.entries()) assert.match(heard[i], expected);
  assert.equal(await cat('failures', '/workspace/a'), 'one\n');
});

test('a run fails if its snapshot does, and warns of an output that was refused', async (t) => {
  const own = await startDaemon(t);
  const client = new LoamSandboxClient({ loam: own.loam, sandbox: 'lost' });
  const warnings = t.mock.method(process, 'emitWarning', () => undefined).mock;
  await converse(agentWith(), { client }, [sh('mkfifo /outputs/pipe'), 'done']);
  assert.match(warnings.calls[0].arguments[0], /"\/outputs\/pipe" is in lost@\w+, but was not promoted/);

  const stopped = converse(agentWith(), { client }, [() => own.stop().then(() => 'done')]);
  await assert.rejects(stopped, (e) => e instanceof sdk.SandboxProviderError && e.details.code === 'unreachable');
});

const ship = tool({
  name: 'ship',
  description: '',
  parameters: z.object({}),
  needsApproval: true,
  execute: () => 'ok',
});

/** Runs until an approval is needed. The function that it returns goes on from the state as stored, and reads the log. */
async function pause(options) {
  const environment = { KEY: { value: 'hush', ephemeral: true } };
  const agent = agentWith({ entries: { log: file(Buffer.from('start ')) }, environment }, { tools: [ship] });
  const client = new LoamSandboxClient({ loam, ...options });
  const { result } = await converse(agent, { client }, [sh('printf "paused " >> log'), call('ship', {})]);
  const stored = result.state.toString();
  assert.doesNotMatch(stored, /hush/);
  assert.deepEqual(await daemon.mounted(), []);
  return async (word, again = options) => {
    const state = await RunState.fromString(agent, stored);
    state.approve(state.getInterruptions()[0]);
    let ref;
    const client = new LoamSandboxClient({ loam, ...again, onTurn: (turn) => (ref = turn.ref) });
    model.script(sh(`printf "${word} $KEY" >> log`), 'done');
    await runAgent(agent, state, { sandbox: { client } });
    return { sandbox: ref.split('@')[0], log: await cat(ref, '/workspace/log') };
  };
}

test('a stored run resumes in its sandbox, and a second time in a fork of the same snapshot', async () => {
  const resume = await pause({ user: 'twice' });
  const [sandbox] = await names('twice');
  await daemon.cli('run', 'neighbour', '--user', 'twice', '--', 'touch', '/memories/learned');
  assert.deepEqual(await resume('first'), { sandbox, log: 'start paused first hush' });
  const second = await resume('second');
  assert.equal(second.log, 'start paused second hush');
  assert.equal(await cat(sandbox, '/workspace/log'), 'start paused first hush');

  const before = await names();
  await assert.rejects(resume('third', { user: 'another' }), (error) => error.details.code === 'conflict');
  await loam.call('remove', { ref: sandbox });
  await assert.rejects(resume('fourth'), (error) => error.details.code === 'not_found');
  assert.deepEqual(await names(), before.toSpliced(before.indexOf(sandbox), 1));
});

test('a sandbox with a name is neither rewound nor left for a fork unasked', async () => {
  const resume = await pause({ sandbox: 'named' });
  assert.deepEqual(await resume('first'), { sandbox: 'named', log: 'start paused first hush' });
  assert.deepEqual(await resume('other', { sandbox: 'try-2' }), { sandbox: 'try-2', log: 'start paused other hush' });
  await assert.rejects(resume('again'), /named has changed since the session's snapshot named@/);
  await assert.rejects(resume('stolen', { sandbox: 'try-3', user: 'another' }), /user/);
  assert.ok(!(await names()).includes('try-3'));
  assert.deepEqual(await daemon.mounted(), []);
});

test('a noop snapshot gives a sandbox that lasts through an approval, and no longer', async () => {
  const agent = agentWith({ entries: { a: file('brief') } }, { tools: [ship] });
  const sandbox = { client: new LoamSandboxClient({ loam, user: 'brief' }), snapshot: new sdk.NoopSnapshotSpec() };
  const { result } = await converse(agent, sandbox, [sh('mv a b'), call('ship', {})]);
  result.state.approve(result.interruptions[0]);
  assert.match((await converse(agent, sandbox, [sh('cat b'), 'done'], result.state)).heard.at(-1), /brief/);
  assert.deepEqual(await names('brief'), []);
});

test("a session of the caller's takes an agent's entries, and its state resumes as of its close", async (t) => {
  const client = new LoamSandboxClient({ loam });
  const session = await open(t, {}, { manifest: { entries: { a: file('a') }, environment: { A: () => 'set' } } });
  await converse(agentWith({ entries: { 'deep/b': file('b') } }), { session }, [sh('cat a deep/b > c'), 'done']);
  const early = JSON.stringify(await client.serializeSessionState(session.state));
  await session.exec({ cmd: 'printf late >> c' });
  await session.close();

  for (const [state, expected] of [
    [session.state, 'ablate set'],
    [await client.deserializeSessionState(JSON.parse(early)), 'ab set'],
  ]) {
    const { heard } = await converse(agentWith(), { client, sessionState: state }, [sh('echo $(cat c) $A'), 'done']);
    assert.ok(heard[0].includes(`\\n${expected}\\n`), heard[0]);
  }
  await assert.rejects(client.deserializeSessionState({ sandbox: 'a' }), sdk.SandboxConfigurationError);
});

test('a fork writes to its own copy of a drive, and gets a drive that its source lacks', async (t) => {
  await loam.call('create-drive', { name: 'data' });
  await loam.call('create', { sandbox: 'template' });
  const options = { drives: [{ name: 'data', path: '/data' }] };
  const first = await open(t, options, { snapshot: { type: 'loam', id: 'template' } });
  await first.exec({ cmd: 'printf first > /data/log' });
  await first.close();
  const fork = await open(t, options, { snapshot: first.state.snapshot });
  await fork.exec({ cmd: 'printf " fork" >> /data/log' });
  await fork.close();
  const resumed = await new LoamSandboxClient({ loam, ...options }).resume(fork.state);
  t.after(() => resumed.close());
  assert.equal((await resumed.exec({ cmd: 'cat /data/log' })).output, 'first fork');
  assert.equal(await cat('drive/data', '/log'), 'first');
});

test('from gives a template that the entries are added to, once', async (t) => {
  const template = await open(t, {}, { manifest: { entries: { a: file('') } } });
  await template.close();
  for (const name of 'bc') {
    const options = { sandbox: 'derived', from: template.state.snapshot.id };
    const session = await open(t, options, { manifest: { entries: { [name]: file('') } } });
    assert.equal((await session.exec({ cmd: 'ls' })).output, 'a\nb\n');
    await session.close();
  }
});

test('two that resume one state at once do not share a disk', async (t) => {
  const session = await open(t);
  await session.close();
  const client = new LoamSandboxClient({ loam });
  const both = await Promise.all([client.resume(session.state), client.resume(session.state)]);
  await Promise.all(both.map((each) => each.close()));
  assert.equal(new Set([session, ...both].map(({ state }) => state.sandbox)).size, 2);
  assert.notEqual(both[0].state.sandbox, both[1].state.sandbox);
});

await mkdir('source/docs', { recursive: true });
await writeFile('source/docs/guide', 'v1 ');
await symlink(daemon.dir, 'source/out');
const commit = 'git add . && git -c user.name=a -c user.email=a@example.com commit -qm a';
await run('sh', ['-ec', `git init -q; ${commit}; git tag v1; printf 'v2 ' > docs/guide; ${commit}`], { cwd: 'source' });
const repo = `file://${daemon.dir}/source`;

test("a manifest's entries arrive with their bytes and modes, as the owner's", async (t) => {
  const entries = {
    top: sdk.dir({
      permissions: 0o750,
      children: { private: file('text ', { permissions: 0o600 }), empty: sdk.dir() },
    }),
    one: sdk.localFile({ src: 'source/docs/guide' }),
    tree: sdk.localDir({ src: 'source' }),
    clone: sdk.gitRepo({ repo, ref: 'v1' }),
    'clone/extra': file('extra '),
    part: sdk.gitRepo({ repo, subpath: 'docs' }),
  };
  const session = await open(t, { owner: { uid: 1000, gid: 1000 } }, new sdk.Manifest({ entries }));
  const { output } = await session.exec({
    cmd: `cat top/private one tree/docs/guide clone/docs/guide clone/extra part/guide
      stat -c '%a %u' top top/private top/empty; readlink tree/out; HOME=/scratch git -C clone status --short`,
  });
  assert.equal(output, `text v2 v2 v1 extra v2 750 1000\n600 1000\n755 1000\n${daemon.dir}\n?? extra\n`);
});

test('what cannot be honoured or made is refused by name, and leaves no sandbox', async () => {
  const entry = (a) => ({ manifest: { entries: { a } } });
  const Unsupported = sdk.SandboxUnsupportedFeatureError;
  const cases = [
    [Unsupported, /manifest\.root/, { manifest: { root: '/srv' } }],
    [Unsupported, /manifest\.users/, { manifest: { users: [{ name: 'bob' }] } }],
    [Unsupported, /manifest\.groups/, { manifest: { groups: [{ name: 'staff' }] } }],
    [Unsupported, /extraPathGrants/, { manifest: { extraPathGrants: [{ path: '/opt' }] } }],
    [Unsupported, /s3_mount of the entry "a"/, entry(sdk.s3Mount({ bucket: 'data' }))],
    [Unsupported, /ephemeral of the entry "a\/b"/, entry(sdk.dir({ children: { b: file('', { ephemeral: true }) } }))],
    [Unsupported, /group of the entry "a"/, entry(file('', { group: { name: 'staff' } }))],
    [Unsupported, /"remote"/, { snapshot: { type: 'remote', store: new sdk.InMemoryRemoteSnapshotStore() } }],
    [Unsupported, /baseDir/, { snapshot: { type: 'local', baseDir: '/srv' } }],
    [sdk.SandboxProviderError, /exposedPorts/, { options: { exposedPorts: [80] } }],
    [sdk.SandboxProviderError, /nobody/, { snapshot: { type: 'loam', id: 'nobody@turn' } }],
    [sdk.SandboxArtifactError, /"a".*outside the working directory/, entry(sdk.localDir({ src: '..' }))],
    [sdk.SandboxArtifactError, /"a".*is no local_file/, entry(sdk.localFile({ src: 'source' }))],
    [sdk.SandboxArtifactError, /"a".*git failed.*absent/, entry(sdk.gitRepo({ repo, ref: 'absent' }))],
    [sdk.SandboxArtifactError, /"a".*outside the repository/, entry(sdk.gitRepo({ repo, subpath: 'out' }))],
    [
      sdk.SandboxArtifactError,
      /"a\/out" is a symbolic link/,
      { manifest: { entries: { a: sdk.gitRepo({ repo }), 'a/out/escaped': file('') } } },
    ],
    [
      sdk.SandboxProviderError,
      /quota|space/,
      {
        ...entry(file('x'.repeat(2 << 20))),
        options: { manifest: { route: [{ path: '/workspace', quota: '1MiB' }] } },
      },
    ],
  ];
  const client = new LoamSandboxClient({ loam });
  const before = await names();
  for (const [Failure, message, args] of cases) {
    await assert.rejects(
      client.create(args),
      (error) => (assert.match(error.message, message), error instanceof Failure),
    );
  }
  await assert.rejects(converse(agentWith(undefined, { runAs: 'bob' }), { client }, []), /cannot honour.*runAs/);
  assert.deepEqual(await names(), before);
  await assert.rejects(readFile('escaped'), { code: 'ENOENT' });
});

test("a session's files can be read, listed, added and moved", async (t) => {
  const png = Buffer.from('89504e470d0a1a0a00', 'hex');
  const session = await open(t, {}, { manifest: { entries: { 'd/run': file('\ufeffa\nb\n'), 'd/i.png': file(png) } } });
  await session.materializeEntry({ path: 'd/new/docs', entry: sdk.localDir({ src: 'source/docs' }) });
  assert.equal(String(await session.readFile({ path: 'd/new/docs/guide', maxBytes: 2 })), 'v2');
  assert.equal((await session.viewImage({ path: 'd/i.png' })).image.mediaType, 'image/png');
  const listed = await session.listDir({ path: 'd' });
  assert.equal(listed.map(({ path, type }) => `${path}:${type}`).join(), 'd/i.png:file,d/new:dir,d/run:file');
  const probes = ['d', 'd/run', 'absent', 'd/run/below'];
  assert.deepEqual(await Promise.all(probes.map((path) => session.pathExists(path))), [true, true, false, false]);
  assert.deepEqual(await Promise.all(probes.map((path) => session.directoryExists(path))), [true, false, false, false]);
  await assert.rejects(session.readFile({ path: 'absent' }), sdk.SandboxWorkspaceReadNotFoundError);
  await assert.rejects(session.resolveExposedPort(80), /cannot honour exposed ports/);

  const update = (path, diff, moveTo) => session.createEditor().updateFile({ path, diff, moveTo });
  await assert.rejects(update('d/run', '@@\n-b\n+c\n', 'd/i.png'), /it exists/);
  await update('d/run', '@@\n-b\n+c\n', 'e/run');
  assert.equal((await session.exec({ cmd: 'test -x e/run -a ! -e d/run && cat e/run' })).output, '\ufeffa\nc\n');

  // Of patches that race, none is reported as done and then undone.
  await session.exec({ cmd: 'seq 5 > lines' });
  const racing = await Promise.allSettled([1, 2, 3].map((n) => update('lines', `@@\n-${n}\n+done ${n}\n`)));
  const lines = String(await session.readFile({ path: 'lines' }));
  for (const [i, { status }] of racing.entries()) assert.equal(lines.includes(`done ${i + 1}`), status === 'fulfilled');
});

test("with /workspace/memories routed, the SDK's memory follows its user", async () => {
  const manifest = { route: [{ path: '/workspace/memories', scope: 'user' }] };
  const agent = agentWith(undefined, {
    capabilities: [sdk.filesystem(), sdk.shell(), sdk.memory({ generate: false })],
  });
  const as = (user) => ({ client: new LoamSandboxClient({ loam, user, manifest }) });
  await converse(agent, as('ada'), [patch('create', 'memories/memory_summary.md', '+Ada likes loam.'), 'done']);
  await converse(agent, as('ada'), ['done']);
  assert.match(model.requests.at(-1).instructions, /Ada likes loam/);
  await converse(agent, as('bob'), ['done']);
  assert.doesNotMatch(model.requests.at(-1).instructions, /Ada likes loam/);
});

test("the memories that the SDK writes after a run are in that run's snapshot", async () => {
  const agent = agentWith(undefined, { capabilities: [sdk.filesystem(), sdk.shell(), sdk.memory()] });
  const extracted = JSON.stringify({ rollout_slug: 'soil', rollout_summary: 'Of soil.', raw_memory: 'Prefers loam.' });
  const client = new LoamSandboxClient({ loam, sandbox: 'learns' });
  await converse(agent, { client }, ['done', extracted, sh('echo consolidated > memories/MEMORY.md'), 'done']);
  assert.match(await cat('learns@turn', '/workspace/memories/raw_memories.md'), /Prefers loam/);
  assert.equal(await cat('learns@turn', '/workspace/memories/MEMORY.md'), 'consolidated\n');
});

test('the example runs', async () => {
  const total = (factor) => sh(`awk -F, '{ n += ${factor} * $2 } END { print n }' sales.csv > /outputs/total.txt`);
  model.script(total(1), 'It is 7.', total(2), 'It is 14.');
  const printed = await runExample('openai.js', daemon, modelEnv);
  const [, fork] = /^sales: total.txt, version 1\n(openai-\S+): total.txt, version 1\nIt is 14.\n$/.exec(printed);
  assert.deepEqual([await cat('sales', '/outputs/total.txt'), await cat(fork, '/outputs/total.txt')], ['7\n', '14\n']);
});
