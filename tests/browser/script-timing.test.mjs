// The script's delays, on a mock clock and a scripted socket. Nothing here touches the network.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { watch } from '../../clients/browser/dist/sidefetch.mjs'

const STEP_MS = 50
const NEVER_MS = 3_600_000
let hosts = 0

function scene(t, { answer = () => true, longPoll = () => new Promise(() => {}), hasSockets = true, ...options } = {}) {
  t.mock.timers.enable({ apis: ['setTimeout', 'Date'] })
  t.mock.timers.tick(1)
  t.mock.method(Math, 'random', () => 1)
  t.mock.method(console, 'warn', () => {})
  const began = Date.now()
  const now = () => Date.now() - began
  const [sockets, longPolls, polls] = [[], [], []]

  class Socket {
    sent = []
    constructor() {
      sockets.push(Object.assign(this, { at: now() }))
    }
    send = (text) => this.sent.push(JSON.parse(text).event)
    close = () => (this.closed = true)
    receive = (event, data = '{}') => this.onmessage({ data: JSON.stringify({ event, channel: 'cache-page', data }) })
    accept() {
      this.receive('pusher:connection_established', '{"activity_timeout":30}')
      this.receive('pusher_internal:subscription_succeeded')
    }
  }
  globalThis.WebSocket = hasSockets ? Socket : undefined
  t.mock.method(globalThis, 'fetch', (url, { signal }) => {
    longPolls.push({ at: now(), url, signal })
    const aborted = new Promise((_, reject) => signal.addEventListener('abort', reject))
    return Promise.race([longPoll(longPolls.length), aborted])
  })

  const poll = (reason) => answer(polls.push(`${reason} ${now()}`))
  const { stop } = watch({ channel: 'cache-page', url: `https://push${++hosts}.invalid/`, poll, ...options })
  t.after(stop)
  async function pass(ms) {
    await new Promise(setImmediate)
    for (let passed = 0; passed < ms; passed += STEP_MS) {
      t.mock.timers.tick(STEP_MS)
      await new Promise(setImmediate)
    }
  }
  return { sockets, longPolls, polls, stop, pass }
}

const json = (body) => ({ ok: true, json: () => body })
const noHintAfter = (ms) => new Promise((resolve) => setTimeout(resolve, ms, json({ poll: false, cursor: 'a+1' })))

test('without hints it polls after 10 s, then ever less often, down to once a minute', async (t) => {
  const { polls, pass } = scene(t)
  await pass(255_000)
  assert.deepEqual(polls, [10_000, 25_000, 47_500, 81_250, 131_900, 191_900, 251_900].map((at) => `fallback ${at}`))
})

test('a hint starts the fallback delay afresh', async (t) => {
  const { sockets, polls, pass } = scene(t, { fallback: 1000 })
  sockets[0].accept()
  await pass(3000)
  sockets[0].receive('poll')
  await pass(1000)
  assert.deepEqual(polls, ['fallback 1000', 'fallback 2500', 'hint 3000', 'fallback 4000'])
})

test('a poll that throws is tried again for the same reason, with backoff', async (t) => {
  const { sockets, polls, pass } = scene(t, { answer: (number) => number < 4 && Promise.reject(new Error('down')) })
  sockets[0].accept()
  sockets[0].receive('poll')
  await pass(30_000)
  assert.deepEqual(polls, ['hint 0', 'hint 1000', 'hint 3000', 'hint 7000'])
})

test('no fallback poll overlaps a slow poll', async (t) => {
  const { polls, pass } = scene(t, { fallback: 1000, answer: () => new Promise((resolve) => setTimeout(resolve, 5000, true)) })
  await pass(8000)
  assert.deepEqual(polls, ['fallback 1000', 'fallback 7500'])
})

test('after stop there is no poll, not even for a hint already heard', async (t) => {
  const { sockets, polls, pass, stop } = scene(t)
  sockets[0].accept()
  sockets[0].receive('poll')
  stop()
  stop()
  await pass(60_000)
  assert.deepEqual(polls, [])
  assert.deepEqual(sockets.map((socket) => socket.closed), [true])
})

test('a silent socket is pinged, and replaced if it does not answer', async (t) => {
  const { sockets, polls, pass } = scene(t, { fallback: NEVER_MS })
  sockets[0].accept()
  await pass(30_000)
  assert.equal(sockets[0].sent.at(-1), 'pusher:ping')
  sockets[0].receive('pusher:pong')
  await pass(44_000)
  assert.ok(!sockets[0].closed)
  await pass(2000)
  sockets[1].accept()
  await pass(0)
  assert.deepEqual(polls, ['reconnect 76000'])
})

test('a server that accepts and hangs up is retried with backoff', async (t) => {
  const { sockets, pass } = scene(t)
  for (const delay of [500, 1000, 2000, 4000]) {
    sockets.at(-1).accept()
    sockets.at(-1).onclose({ code: 4200 })
    await pass(delay)
  }
  assert.deepEqual(sockets.map((socket) => socket.at), [0, 500, 1500, 3500, 7500])
})

test('a server that is down is dialled every second while it may be restarting, then ever less often', async (t) => {
  const { sockets, polls, pass } = scene(t, { fallback: NEVER_MS })
  const gaps = [500, ...Array(14).fill(1000), 2000, 4000, 8000, 16_000, 30_000, 30_000]
  for (const gap of gaps) {
    sockets.at(-1).onclose({ code: 1006 })
    await pass(gap)
  }
  assert.deepEqual(sockets.slice(1).map((socket, index) => socket.at - sockets[index].at), gaps)
  sockets.at(-1).accept()
  sockets.at(-1).receive('poll')
  await pass(0)
  assert.deepEqual(polls, ['reconnect 104500'])
})

test('a lost socket is redialled once before any long poll', async (t) => {
  const { sockets, longPolls, pass } = scene(t)
  sockets[0].accept()
  sockets[0].onclose({ code: 4200 })
  await pass(500)
  sockets[1].onclose({ code: 1006 })
  assert.deepEqual(longPolls.map(({ at }) => at), [500])
})

test('a server that refuses for good is not dialled again', async (t) => {
  const { sockets, pass } = scene(t)
  sockets[0].onclose({ code: 4001 })
  await pass(60_000)
  assert.equal(sockets.length, 1)
})

test('a long poll covers a handshake that hangs, until the socket subscribes', async (t) => {
  const { sockets, longPolls, polls, pass } = scene(t)
  await pass(4000)
  sockets[0].accept()
  await pass(5000)
  assert.deepEqual(longPolls.map(({ at, signal }) => [at, signal.aborted]), [[3000, true]])
  assert.deepEqual(polls, ['reconnect 4000'], 'the server may have been restarting')
})

test('without WebSocket it long-polls, keeping its cursor through errors and silence', async (t) => {
  const replies = [() => noHintAfter(25_000), () => ({ ok: false, status: 503 }), undefined, () => json({ poll: true, cursor: 'b' })]
  const longPoll = (number) => replies[number - 1]?.() ?? new Promise(() => {})
  const { longPolls, polls, pass } = scene(t, { hasSockets: false, fallback: NEVER_MS, longPoll })
  await pass(65_000)
  assert.deepEqual(
    longPolls.map(({ at, url }) => `${at} ${url.split('/poll/sidefetch/cache-page')[1]}`),
    ['50 ', '25100 ?after=a%2B1', '26100 ?after=a%2B1', '62100 ?after=a%2B1', '62350 ?after=b'],
  )
  assert.deepEqual(polls, ['reconnect 26600', 'reconnect 62100'])
})

test('a long poll that ends early with no hint means a restart, though the next is not refused', async (t) => {
  const longPoll = (number) => (number === 1 ? noHintAfter(2000) : new Promise(() => {}))
  const { polls, pass } = scene(t, { hasSockets: false, fallback: NEVER_MS, longPoll })
  await pass(10_000)
  assert.deepEqual(polls, ['reconnect 3550'])
})
