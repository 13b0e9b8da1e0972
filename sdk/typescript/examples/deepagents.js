// A Deep Agent whose files are still there in the next run, with a snapshot of each turn.
// It needs a running daemon and OPENAI_API_KEY.
import { ChatOpenAI } from '@langchain/openai';
import { Loam } from '@loamfs/loam';
import { LoamBackend } from '@loamfs/loam/deepagents';
import { createDeepAgent } from 'deepagents';

const loam = new Loam();
const backend = await LoamBackend.open({ loam, sandbox: 'research', user: 'ada' });
try {
  const model = new ChatOpenAI({ model: 'gpt-4.1' });
  const agent = createDeepAgent({ model, backend, memory: ['/memories/AGENTS.md'] });
  const task = 'Write a script that prints the first five primes, and save its output as /outputs/primes.txt.';
  const { messages } = await agent.invoke({ messages: [{ role: 'user', content: task }] });
  console.log(messages.at(-1).text);

  const { artifacts } = await loam.call('turn', { sandbox: backend.id });
  for (const { name, version } of artifacts) console.log(`published ${name}, version ${version}`);
} finally {
  await backend.close();
}
