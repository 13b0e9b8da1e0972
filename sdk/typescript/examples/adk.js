// Google ADK: an agent whose artifacts are Loam's. It needs a running daemon and GEMINI_API_KEY.
import { FunctionTool, InMemorySessionService, LlmAgent, Runner } from '@google/adk';
import { LoamArtifactService } from '@loamfs/loam/adk';
import { z } from 'zod';

const save = new FunctionTool({
  name: 'save',
  description: 'Saves a document. One whose name starts with "user:" is in all of the user\'s sessions.',
  parameters: z.object({ name: z.string(), text: z.string() }),
  execute: async ({ name, text }, context) => ({ version: await context.saveArtifact(name, { text }) }),
});
const agent = new LlmAgent({ name: 'writer', model: 'gemini-flash-latest', tools: [save] });

const appName = 'poems';
const artifactService = new LoamArtifactService();
const sessionService = new InMemorySessionService();
const runner = new Runner({ appName, agent, artifactService, sessionService });

const { id: sessionId, userId } = await sessionService.createSession({ appName, userId: 'ada' });
const newMessage = { role: 'user', parts: [{ text: 'Write a haiku about soil, and save it as user:haiku.txt.' }] };
for await (const event of runner.runAsync({ userId, sessionId, newMessage })) {
  if (event.errorMessage) throw new Error(event.errorMessage);
}

// Another session has it too. So does "loam artifact list --user ada".
const haiku = await artifactService.loadArtifact({ appName, userId, sessionId: 'next', filename: 'user:haiku.txt' });
console.log(haiku?.text);
