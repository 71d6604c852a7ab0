// Runs the walk-through in docs/inspecting.md: each `$ gleaner` line there, against the output shown below it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import test from 'node:test';
import { build, gleaner, start, until } from './support.js';

/** Numbers, units and padding differ from run to run. */
const shapeOf = (line) => line.replace(/0x\w+|\d[\d,.]*( ([KMG]iB|B|ms)\b)?/g, 'N').trim().replace(/ +/g, ' ');

test('the growing cache is diagnosed down to its variable', async (t) => {
  const page = fs.readFileSync(new URL('../../docs/inspecting.md', import.meta.url), 'utf8');
  const steps = [...page.matchAll(/^\$ gleaner (.*)\n([^`]*)/gm)];
  assert.deepEqual(steps.map(([, words]) => words.split(' ')[0]), ['stat', 'histo', 'why']);

  const { pid } = await start(t, [`${build}/examples/growing_cache`]);
  const live = () => JSON.parse(gleaner('stat', pid, '--json')).live_bytes;
  await until(() => live() > 1 << 20);
  const first = live();
  for (const [, words, shown] of steps) {
    const output = gleaner(...words.replace('$PID', pid).split(' '));
    const lines = output.split('\n').map(shapeOf);
    for (const line of shown.split('\n')) assert.ok(lines.includes(shapeOf(line)), `no "${line}" in:\n${output}`);
  }
  await until(() => live() > first + (1 << 20));
  assert.match(gleaner('why', pid, 'Response').split('\n')[2], /held by global session_cache in growing_cache/);
});
