// Drives headless Chromium over its DevTools pipe.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { isRoot, scratch } from './support.js';

/** Calls `use(open, send)`. `open(file, probe)` loads a page, and gives what `probe` returns there and what it fetched. */
export async function withBrowser(use) {
  const flags = [
    '--headless', '--remote-debugging-pipe', '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-sync',
    '--disable-background-networking', '--disable-component-update', '--hide-scrollbars',
    `--user-data-dir=${scratch()}`, ...(isRoot ? ['--no-sandbox'] : []),
  ];
  const browser = spawn(process.env.CHROMIUM ?? 'chromium', flags, { stdio: ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'] });
  const ended = once(browser, 'exit');
  const waiting = new Map();
  let requests = [];
  let unread = '';
  browser.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (unread + text).split('\0');
    unread = messages.pop();
    for (const message of messages.map((json) => JSON.parse(json))) {
      if (message.method === 'Network.requestWillBeSent') requests.push(message.params.request.url);
      waiting.get(message.id ?? message.method)?.(message.result);
    }
  });
  const expect = (key) => Promise.race([
    new Promise((resolve) => waiting.set(key, resolve)),
    ended.then(() => Promise.reject(new Error('Chromium ended'))),
  ]);
  let id = 0;
  let sessionId;
  const send = (method, params = {}) => {
    browser.stdio[3].write(`${JSON.stringify({ id: ++id, method, params, sessionId })}\0`);
    return expect(id);
  };
  const open = async (file, probe) => {
    requests = [];
    await Promise.all([expect('Page.loadEventFired'), send('Page.navigate', { url: `file://${file}` })]);
    const { result } = await send('Runtime.evaluate', { expression: `(${probe})()`, returnByValue: true });
    return { ...result.value, requests };
  };
  try {
    const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
    ({ sessionId } = await send('Target.attachToTarget', { targetId, flatten: true }));
    await send('Page.enable');
    await send('Network.enable');
    await use(open, send);
  } finally {
    browser.stdio[3].end();  // Chromium leaves when its pipe closes.
    await ended;
  }
}
