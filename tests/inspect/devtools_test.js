// DevTools' own parser judges our heap dumps, and the retained sizes that `why` gives.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import test from 'node:test';
import { parse } from 'heap-snapshot-toolkit';
import { gleaner, run, scratch, start, subject } from './support.js';

async function nodesOf(file) {
  const snapshot = await parse(fs.createReadStream(file, 'utf8'));
  const nodes = [];
  for (const node = snapshot.rootNode(); nodes.length < snapshot.nodeCount; node.nodeIndex = node.nextNodeIndex()) {
    nodes.push({ name: node.name(), id: node.id(), retained: node.retainedSize(), distance: node.distance() });
  }
  return nodes;
}

test('a known graph', async (t) => {
  const folder = scratch();
  const dump = `${folder}/known.heapsnapshot`;
  const { pid, finish } = await start(t, [subject, 'graph']);
  gleaner('dump', pid, dump);
  const nodes = await nodesOf(dump);

  await t.test('DevTools finds the right retained sizes', () => {
    const retained = (name) => nodes.filter((node) => node.name === name).map((node) => node.retained);
    assert.deepEqual(retained('Trunk'), [16 + 2 * 16 + 3 * 32]);
    assert.deepEqual(retained('Branch'), [16 + 32, 16 + 32]);
    assert.deepEqual(retained('global g_list in inspect_subject'), [16000]);
    assert.ok(nodes.every((node) => node.distance >= 0));
    assert.equal(new Set(nodes.map((node) => node.id)).size, nodes.length);
    assert.equal(fs.statSync(dump).mode & 0o777, 0o600);
    assert.deepEqual(fs.readdirSync(folder), ['known.heapsnapshot']);
  });

  await t.test('why agrees with DevTools in a tangle', () => {
    const { heap_start: base } = JSON.parse(fs.readFileSync(dump, 'utf8')).snapshot.gleaner;
    const vertices = nodes.filter((node) => node.name === 'Vertex' && node.retained < 1024);
    const dominating = vertices.sort((a, b) => b.retained - a.retained).slice(0, 20);
    assert.ok(vertices.length > 1000 && dominating[0].retained > 100);
    for (const { id, retained } of dominating) {
      const address = `0x${(base + (id - 2 ** 24) * 4).toString(16)}`;
      assert.match(gleaner('why', dump, address), new RegExp(`^Vertex: 1 object of 24 B, retaining ${retained} B`));
    }
  });
  await finish();
});

test('dump_on_oom writes a snapshot of the full heap', async () => {
  const folder = scratch();
  const result = run([subject, 'exhaust'], { options: 'max_heap=4m,dump_on_oom=oom-%p.heapsnapshot', cwd: folder });
  const name = `oom-${result.pid}.heapsnapshot`;
  assert.equal(result.status, 0, result.stderr);
  assert.deepEqual(fs.readdirSync(folder), [name]);
  assert.equal(fs.statSync(`${folder}/${name}`).mode & 0o777, 0o600);
  assert.ok(result.stderr.includes(name));
  const links = (await nodesOf(`${folder}/${name}`)).filter((node) => node.name === 'Link');
  assert.ok(links.length * 16 > 3 << 20);
  assert.match(gleaner('why', `${folder}/${name}`, 'Link'), /held by global g_list/);
});
