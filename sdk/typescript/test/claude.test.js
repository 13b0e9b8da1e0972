import assert from 'node:assert/strict';
import { ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { Readable } from 'node:stream';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';

import { AbortError, listSessions } from '@anthropic-ai/claude-agent-sdk';
import { Loam, LoamError } from '@loamfs/loam';
import { LoamAgent, LoamSessionStore } from '@loamfs/loam/claude';

import { startClaude } from './support/claude-model.js';
import { eventually, run, startDaemon } from './support/daemon.js';
import { runExample } from './support/example.js';
import { makeImage } from './support/image.js';
import { call } from './support/model.js';

const daemon = await startDaemon({ after });
const { loam } = daemon;
const bundled = fileURLToPath(import.meta.resolve(`@anthropic-ai/claude-agent-sdk-linux-${process.arch}/claude`));

/** Opens a sandbox with a model of its own. `ask` runs a query to its end, and `messages` has what the last one gave. */
async function open(t, settings) {
  const model = await startClaude(t);
  const agent = await LoamAgent.open({ loam, env: model.env, ...settings });
  t.after(() => agent.close());
  const messages = [];
  const start = (prompt, options, onTurn) =>
    agent.query({
      prompt,
      onTurn,
      options: { continue: true, allowedTools: ['Bash', 'Read', 'Write', 'Agent'], ...options },
    });
  const ask = async (prompt, steps, options, onTurn) => {
    model.script(...steps);
    messages.length = 0;
    for await (const message of start(prompt, options, onTurn)) messages.push(message);
    return messages.findLast(isResult);
  };
  return { agent, model, start, ask, messages };
}

/** A client that awaits `before` ahead of each call. */
function intercepted(before) {
  const client = new Loam({ socket: loam.socket });
  client.call = async (operation, input) => {
    await before(operation, input);
    return loam.call(operation, input);
  };
  return client;
}

const bash = (command) => call('Bash', { command });
const isResult = ({ type }) => type === 'result';
const said = (content) => ({ type: 'user', message: { role: 'user', content }, parent_tool_use_id: null });
const cat = (path) => daemon.cli('cat', path);
const exists = (path) =>
  cat(path).then(
    () => true,
    () => false,
  );
const turns = async (ref) => (await loam.call('log', { ref })).filter(({ reason }) => reason === 'turn');
const afterCall = async (ref, { id }) => (await loam.call('log', { ref, label: [`tool_use=${id}`] }))[0].ref;
const leftovers = async () => (await readdir(tmpdir())).filter((name) => name.includes('claude'));

test('the example undoes a turn in the files and in what the model receives', async (t) => {
  const model = await startClaude(t);
  model.script(call('Write', { file_path: '/outputs/report.md', content: 'Loam is a soil.' }), 'Written.');
  model.script(bash('echo There once was > /outputs/report.md'), 'Replaced.');
  model.script(call('Read', { file_path: '/outputs/report.md' }), 'That it is a soil.');
  assert.equal(await runExample('claude.js', daemon, model.env), 'Written.\nReplaced.\nThat it is a soil.\n');
  assert.match(model.heard(), /short report.*Written\..*What does.*tool_result.*Loam is a soil/);
  assert.doesNotMatch(model.heard(), /limerick|There once|Replaced/);
  assert.equal((await turns('report')).length, 3);
  assert.ok(!(await daemon.mounted()).includes('report'));
  assert.deepEqual(await leftovers(), []);
});

test('a fork of a batch resumes with all of its results, failed ones too, and with nothing later', async (t) => {
  const parent = await open(t, { sandbox: 'parent' });
  await parent.ask('Hello.', ['Hello.']);
  const batch = [
    bash('echo one > a; echo made-$((1+1))'),
    bash('echo two > b; echo broke-$((1+2)); exit 1'),
    call('Unknown', {}),
  ];
  let seen = 0;
  const hooks = { PostToolBatch: [{ hooks: [async () => (seen++, {})] }] };
  const { session_id } = await parent.ask('Begin.', [batch, bash('echo later > a'), 'Finished.'], { hooks });
  assert.equal(seen, 2, "the caller's hooks run too");

  await loam.call('fork', { ref: await afterCall('parent', batch[0]), name: 'child' });
  const child = await open(t, { sandbox: 'child' });
  await child.ask('Go on.', [bash('cat /workspace/a /workspace/b'), 'Forked.'], {
    continue: false,
    resume: session_id,
    cwd: '/outputs',
  });
  assert.match(child.model.heard(), /Hello\..*Begin\..*made-2.*broke-3.*No such tool.*Go on\..*one\\ntwo/);
  assert.doesNotMatch(child.model.heard(), /echo later|Finished|interrupted/i);

  assert.equal(await cat('parent:/workspace/a'), 'later\n');
  assert.doesNotMatch(
    await daemon.cli('transcript', 'read', 'parent', '--stream', `claude/-workspace/${session_id}`),
    /Forked/,
  );
  const sessions = await listSessions({
    dir: '/workspace',
    sessionStore: new LoamSessionStore({ loam, sandbox: 'child' }),
  });
  assert.deepEqual(
    sessions.map(({ sessionId }) => sessionId),
    [session_id],
  );
});

test('a session that a restore removed is not resumed from a local copy', async (t) => {
  const { ask, model } = await open(t, { sandbox: 'blank' });
  await loam.call('snapshot', { ref: 'blank', name: 'start' });
  const { session_id } = await ask('Forget me.', ['Never.']);
  await loam.call('restore', { ref: 'blank@start' });
  await assert.rejects(ask('Hello.', [], { continue: false, resume: session_id }), /No conversation found/);
  assert.equal(model.requests.length, 1);
});

test('each of several prompts is a turn of its own, even if the daemon is slow and nobody reads', async (t) => {
  const slow = intercepted((operation) => operation === 'turn' && new Promise((resolve) => setTimeout(resolve, 700)));
  const { start, model } = await open(t, { sandbox: 'stream', loam: slow });
  const asked = {};
  asked.promise = new Promise((resolve) => (asked.resolve = resolve));
  async function* prompts() {
    yield said('First.');
    await asked.promise;
    yield said('Second.');
  }
  model.script(bash('echo 1 > /outputs/n'), () => (asked.resolve(), 'One.'), bash('echo 2 > /outputs/n'), 'Two.');
  const saved = [];
  const query = start(prompts(), { model: 'claude-scripted' }, (turn) => saved.push(turn));
  await eventually('both turns are saved', () => saved.length === 2);
  const results = [];
  for await (const message of query) if (isResult(message)) results.push(message);
  assert.deepEqual(
    results.map(({ result }) => result),
    ['One.', 'Two.'],
  );

  assert.equal(await cat(`${saved[0].ref}:/outputs/n`), '1\n');
  const first = await daemon.cli(
    'transcript',
    'read',
    saved[0].ref,
    '--stream',
    `claude/-workspace/${results[0].session_id}`,
  );
  assert.match(first, /"One\."/);
  assert.doesNotMatch(first, /echo 2|"role":"user","content":"Second/);
  assert.deepEqual(
    saved.map(({ artifacts }) => artifacts[0].version),
    [1, 2],
  );
  assert.match(await daemon.cli('artifact', 'show', 'stream', 'n'), /claude-scripted/);
});

test('a stream of prompts ends even if its last one is not for the model', async (t) => {
  const { ask, model, messages } = await open(t, { sandbox: 'aside' });
  await ask(Readable.from([{ ...said('Note this.'), shouldQuery: false }]), []);
  assert.deepEqual([model.requests, messages.filter(({ type }) => type === 'command_lifecycle')], [[], []]);
  await ask('Well?', ['Noted.']);
  assert.match(model.heard(), /Note this.*Well/);
});

test("memories are in /memories, and reach the model in the user's next sandbox", async (t) => {
  const options = { systemPrompt: { type: 'preset', preset: 'claude_code' } };
  const first = await open(t, { sandbox: 'learn', user: 'grace' });
  await first.ask(
    'Remember.',
    [call('Write', { file_path: '/memories/MEMORY.md', content: '- Likes oolong\n' }), 'Noted.'],
    options,
  );
  assert.match(JSON.stringify(first.model.requests[0].system), /`\/memories\/?`/);
  const second = await open(t, { sandbox: 'recall', user: 'grace' });
  await second.ask('What do I like?', ['Tea.'], options);
  assert.match(second.model.heard(), /Likes oolong/);
});

test("a subagent's work and transcript are in its parent's snapshot", async (t) => {
  const { ask } = await open(t, { sandbox: 'team' });
  const delegate = call('Agent', {
    description: 'Help',
    prompt: 'Make a file.',
    subagent_type: 'general-purpose',
    run_in_background: false,
  });
  const { session_id } = await ask('Delegate.', [delegate, bash('echo helped > file'), 'I made it.', 'It is made.']);
  const sandbox = await afterCall('team', delegate);
  assert.equal(await cat(`${sandbox}:/workspace/file`), 'helped\n');
  const store = new LoamSessionStore({ loam, sandbox });
  const key = { projectKey: '-workspace', sessionId: session_id };
  const [subpath] = await store.listSubkeys(key);
  assert.match(JSON.stringify(await store.load({ ...key, subpath })), /echo helped/);
});

test('a compacted conversation resumes from its summary', async (t) => {
  const { ask, model } = await open(t, { sandbox: 'compact' });
  await ask('A long story.', ['Quite long.']);
  await ask('/compact', ['<summary>The gist.</summary>']);
  await ask('And then?', ['The end.']);
  assert.match(model.heard(), /The gist.*And then/);
});

test('an output that is not promoted is reported as a warning', async (t) => {
  const { ask, messages } = await open(t, { sandbox: 'refused' });
  assert.equal((await ask('Link.', [bash('ln -s /nowhere /outputs/link'), 'Linked.'])).result, 'Linked.');
  assert.ok(messages.some(({ level, content }) => level === 'warning' && /outputs\/link.* not promoted/.test(content)));
});

test("the model's failure is the SDK's own error, and promotes nothing", async (t) => {
  const { ask, messages } = await open(t, { sandbox: 'erred' });
  const refusals = Array(5).fill(new Error('out of order')); // Claude Code tries again.
  await assert.rejects(ask('Try.', [bash('echo half > /outputs/half'), ...refusals]), /out of order/);
  assert.equal(messages.findLast(isResult).is_error, true);
  assert.equal(await cat('erred@latest:/outputs/half'), 'half\n');
  assert.deepEqual(await turns('erred'), []);
});

for (const [failing, when] of [
  ['append-transcript', /marker-2/],
  ['snapshot', /./],
  ['turn', /./],
]) {
  test(`a failed ${failing} fails the turn, and nothing is saved after it`, async (t) => {
    const failure = new LoamError('refused', 'no room');
    let later;
    const client = intercepted((operation, input) => {
      later?.push(operation);
      if (later || operation !== failing || !when.test(JSON.stringify(input))) return;
      later = [];
      throw failure;
    });
    const { ask, messages, model } = await open(t, { sandbox: `no-${failing}`, loam: client });
    // The signal to stop comes late, as on a busy machine.
    const { kill } = ChildProcess.prototype;
    t.mock.method(ChildProcess.prototype, 'kill', function (signal) {
      setTimeout(() => kill.call(this, signal), 600);
      return true;
    });
    await assert.rejects(ask('Work.', [bash('echo marker-$((1+1))'), 'Done.']), (error) => error === failure);
    t.mock.restoreAll();
    assert.equal(model.requests.length, failing === 'turn' ? 2 : 1);
    assert.deepEqual([messages.filter(isResult), later], [[], []]);
  });
}

for (const [missing, steps] of Object.entries({ reply: ['Hello.'], result: [bash('true'), 'Hello.'] })) {
  test(`a ${missing} that is not mirrored fails the turn`, async (t) => {
    const { ask, messages } = await open(t, { sandbox: `no-${missing}` });
    const options = { env: { CLAUDE_CODE_SKIP_PROMPT_HISTORY: '1' }, continue: false, loadTimeoutMs: 300 };
    await assert.rejects(ask('Hello.', steps, options), {
      name: 'LoamError',
      message: new RegExp(`did not mirror .* ${missing}`),
    });
    assert.deepEqual([messages.filter(isResult), await turns(`no-${missing}`)], [[], []]);
  });
}

test('a daemon that stops fails the turn', async (t) => {
  const [own, model] = [await startDaemon(t), await startClaude(t)];
  const agent = await LoamAgent.open({ loam: own.loam, sandbox: 'orphan', env: model.env });
  model.script(() => own.stop().then(() => 'Too late.'));
  const read = async () => {
    for await (const message of agent.query({ prompt: 'Hello.' })) assert.ok(!isResult(message));
  };
  await assert.rejects(read, LoamError);
  await assert.rejects(agent.close(), { code: 'unreachable' });
});

test('a restore under a running query ends it, and leaves a conversation that resumes', async (t) => {
  const { ask, model } = await open(t, { sandbox: 'under' });
  await ask('Keep this.', ['Kept.']);
  const restore = () => loam.call('restore', { ref: 'under@turn' }).then(() => 'Dangling.');
  await assert.rejects(ask('Lose this.', [bash('true'), restore]), { code: 'conflict', message: /was restored/ });
  await ask('Again.', ['Yes.']);
  assert.match(model.heard(), /Keep this.*Kept.*Again/);
  assert.doesNotMatch(model.heard(), /Lose this|Dangling/);
});

test('an abort and a close stop Claude Code and its commands, and remove its files', async (t) => {
  const { agent, ask } = await open(t, { sandbox: 'stopped' });
  const abortController = new AbortController();
  const sleeper = async (name, options) => {
    const ended = ask('Wait.', [bash(`touch ${name}; tail -f /workspace/${name}`)], options);
    await eventually('the command runs', () => exists(`stopped:/workspace/${name}`));
    return { ended };
  };
  const aborted = await sleeper('first', { abortController });
  abortController.abort();
  await assert.rejects(aborted.ended, AbortError);
  const closed = await sleeper('second');
  await agent.close();
  assert.equal(await closed.ended, undefined);
  assert.ok(!(await daemon.mounted()).includes('stopped'));
  await eventually('the files are gone', async () => (await leftovers()).length === 0);
  assert.throws(() => agent.query({ prompt: 'More.' }), { code: 'usage', message: /was closed/ });
});

test('a query can be interrupted and go on, and leaving its loop ends it', async (t) => {
  const { start, model } = await open(t, { sandbox: 'left' });
  async function* prompts() {
    yield said('Wait.');
    await eventually('the command runs', () => exists('left:/workspace/running'));
    await query.interrupt();
    yield said('Never mind.');
    await new Promise(() => undefined);
  }
  model.script(bash('touch running; tail -f running'), 'Fine.');
  const query = start(prompts());
  const results = [];
  for await (const message of query) if (isResult(message) && results.push(message.subtype) === 2) break;
  assert.deepEqual(results, ['error_during_execution', 'success']);
  assert.equal((await turns('left')).length, 1);
  assert.deepEqual(await leftovers(), []);
});

test('what cannot work is refused with its cause', async (t) => {
  const { start, ask } = await open(t, { sandbox: 'usage' });
  for (const options of [
    { sessionStore: {} },
    { sessionStoreFlush: 'batched' },
    { settings: 'a.json' },
    { persistSession: false },
  ]) {
    assert.throws(() => start('Hello.', options), new RegExp(Object.keys(options)[0]));
  }
  await assert.rejects(ask('Hello.', [], { pathToClaudeCodeExecutable: '/no/claude' }), /127.*\/no\/claude.*not found/);
  await assert.rejects(ask('Hello.', [], { env: { 'a-b': 'c' } }), /cannot name a variable/);
  await assert.rejects(ask('Hello.', [], { continue: false, resume: randomUUID() }), /No conversation found/);
  assert.deepEqual(await leftovers(), []);
});

for (const place of ['on the host', 'in a container']) {
  test(`a user who is not root works and resumes ${place}, without this process's variables`, async (t) => {
    const contained = place === 'in a container';
    // The model is on the host's loopback.
    const image = contained
      ? await makeImage(t, { programs: ['bash'], librariesOf: [bundled], network: 'host' })
      : undefined;
    process.env.OTHER_KEY = 'private';
    const { ask, model } = await open(t, { sandbox: `owned-${contained}`, image, owner: { uid: 1000, gid: 1000 } });
    await ask('Write.', [call('Write', { file_path: '/workspace/note', content: 'by-a-tool' }), 'Written.']);
    await ask('Look.', [bash('echo "$(cat note):$(id -u):$OTHER_KEY:$(ls /in-image 2>/dev/null)."'), 'Seen.']);
    assert.match(model.heard(), new RegExp(`Written.*by-a-tool:1000::${contained ? '/in-image' : ''}\\.`));
    if (contained) assert.equal((await run('podman', ['ps', '--quiet'])).stdout, '');
  });
}
