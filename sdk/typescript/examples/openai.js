// OpenAI Agents SDK: one run, and then a second in a fork of it. It needs a running daemon and OPENAI_API_KEY.
import { LoamSandboxClient } from '@loamfs/loam/openai';
import { run } from '@openai/agents';
import { file, Manifest, SandboxAgent } from '@openai/agents/sandbox';

const agent = new SandboxAgent({
  name: 'analyst',
  instructions: 'Work in the sandbox, and put results in /outputs.',
  defaultManifest: new Manifest({ entries: { 'sales.csv': file({ content: 'north,3\nsouth,4\n' }) } }),
});

// Add image: 'node:22' to run commands in a container.
const client = new LoamSandboxClient({
  user: 'ada',
  onTurn: ({ artifacts }) => {
    for (const { sandbox, name, version } of artifacts) console.log(`${sandbox}: ${name}, version ${version}`);
  },
});

// The sandbox "sales" is made from the manifest, or resumed if it exists.
await run(agent, 'Write the total of sales.csv to /outputs/total.txt.', {
  sandbox: { client, options: { sandbox: 'sales' } },
});

// The fork gets a name of its own, and "sales" stays as it is.
const { finalOutput } = await run(agent, 'Double each figure, and write the total again.', {
  sandbox: { client, snapshot: { type: 'loam', id: 'sales@turn' } },
});
console.log(finalOutput);
