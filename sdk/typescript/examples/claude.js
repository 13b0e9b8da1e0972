// Claude writes a report and then spoils it. One restore undoes that, in the files and in the conversation.
import { Loam } from '@loamfs/loam';
import { LoamAgent } from '@loamfs/loam/claude';

const loam = new Loam();
const agent = await LoamAgent.open({ loam, sandbox: 'report', user: 'ada' });

const options = {
  continue: true,
  systemPrompt: { type: 'preset', preset: 'claude_code' },
  allowedTools: ['Read', 'Write', 'Edit', 'Bash'],
};

async function ask(prompt) {
  for await (const message of agent.query({ prompt, options })) {
    if (message.type === 'result') console.log(message.result);
  }
}

try {
  await ask('Write a short report on loam to /outputs/report.md.');
  await ask('Replace it with a limerick.');
  await loam.call('restore', { ref: 'report@turn~1' });
  await ask('What does the report say?');
} finally {
  await agent.close();
}
