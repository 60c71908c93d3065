// The browser script in Chromium, on a page of another origin than the real gateway.
import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { blockWebSockets, launchBrowser, openPage } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { recorder } from './recorder.mjs'

const NEVER_MS = 600_000

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

async function appPage(t, { sockets = true } = {}) {
  const site = await deployment(t, { embedded: true, hints: 'gateway' })
  // Twice, as when Turbo renders a body that has the tag.
  const body = `<script src="${site.url}/sidefetch.js"></script>`.repeat(2)
  const app = await webService(t, () => ({ headers: { 'content-type': 'text/html' }, body }))
  const page = await openPage(t, browser)
  const wire = { sockets: [], sent: [], received: [], longPolls: [] }
  page.on('request', (request) => request.url().includes('/poll/') && wire.longPolls.push(request))
  page.on('websocket', (socket) => {
    wire.sockets.push(socket)
    socket.on('framesent', ({ payload }) => wire.sent.push(JSON.parse(payload)))
    socket.on('framereceived', ({ payload }) => wire.received.push(JSON.parse(payload)))
  })
  if (!sockets) await blockWebSockets(page)
  await page.goto(app.url())

  let watches = 0
  const received = (event, channel) => wire.received.filter((frame) => frame.event === event && frame.channel === channel)
  return {
    site,
    wire,
    subscribed: (channel) => until(`${channel} is subscribed`, () => received('pusher_internal:subscription_succeeded', channel).length),
    heard: (channel, count) => until(`${count} hints on ${channel}`, () => received('poll', channel).length >= count),
    hint: async (channel) => assert.ok((await site.api('/v1/hint', { channel })).status < 300),
    async watch(channel, answer, options = {}) {
      const polls = recorder(answer)
      const name = `poll${++watches}`
      await page.exposeFunction(name, polls.poll)
      const handle = await page.evaluateHandle(
        ([name, options]) => window.Sidefetch.watch({ ...options, poll: window[name] }),
        [name, { channel, fallback: NEVER_MS, ...options }],
      )
      return { ...polls, stop: () => handle.evaluate((watch) => watch.stop()) }
    },
    /** Sends a hint all the way round, so that any poll that was due before it has happened. */
    async settle() {
      const channel = `cache-settle-${watches}`
      const polls = await this.watch(channel, () => false)
      await this.hint(channel)
      await polls.saw('hint')
    },
  }
}

describe('over a socket', { concurrency: 2 }, () => {
  test('a cache channel is polled once for each hint, and not before', async (t) => {
    const app = await appPage(t)
    const polls = await app.watch('cache-page')
    await app.subscribed('cache-page')
    await app.settle()
    await polls.saw()

    await app.hint('cache-page')
    await polls.saw('hint')
    await app.hint('cache-page')
    await app.heard('cache-page', 2)
    await app.settle()
    await polls.saw('hint', 'hint')
    assert.equal(app.wire.longPolls.length, 0)
  })

  test('a hint sent before the page subscribed is not missed', async (t) => {
    const app = await appPage(t)
    await app.hint('cache-early')
    await (await app.watch('cache-early')).saw('hint')
  })

  test('a channel without caching is polled once on subscribing', async (t) => {
    const app = await appPage(t)
    const polls = await app.watch('a_1@=,.;')
    await polls.saw('subscribed')
    await app.hint('a_1@=,.;')
    await polls.saw('subscribed', 'hint')
  })

  test('hints during a poll become one more poll, after it ends', async (t) => {
    const app = await appPage(t)
    const slow = gate()
    const polls = await app.watch('cache-page', () => slow)
    await app.subscribed('cache-page')
    for (const count of [1, 2, 3]) {
      await app.hint('cache-page')
      await app.heard('cache-page', count)
    }
    await app.settle()
    await polls.saw('hint')

    slow.open(true)
    await app.settle()
    await polls.saw('hint', 'hint')
  })

  test('watches share one socket, and one that joins a channel late gets its hint', async (t) => {
    const app = await appPage(t)
    const other = await app.watch('cache-other')
    const first = await app.watch('cache-page')
    await app.hint('cache-page')
    await first.saw('hint')
    const late = await app.watch('cache-page')
    await late.saw('hint')

    await first.stop()
    await app.hint('cache-page')
    await late.saw('hint', 'hint')
    await first.saw('hint')
    await other.saw()
    assert.equal(app.wire.sockets.length, 1)
  })

  test('with nothing pending it unsubscribes and closes the socket, and can start again', async (t) => {
    const app = await appPage(t)
    const polls = await app.watch('cache-page', () => false)
    await app.hint('cache-page')
    await until('the socket closes', () => app.wire.sockets[0].isClosed())
    assert.deepEqual(app.wire.sent.at(-1), { event: 'pusher:unsubscribe', data: { channel: 'cache-page' } })

    await app.hint('cache-page')
    await app.settle()
    await polls.saw('hint')
  })

  test('it polls once after the gateway restarts, and hears hints again', async (t) => {
    const app = await appPage(t)
    const polls = await app.watch('cache-page')
    await app.subscribed('cache-page')
    const [gateway] = app.site.gateways
    await gateway.kill()
    await app.site.start('serve', { port: gateway.port })
    await polls.saw('reconnect')
    await app.hint('cache-page')
    await polls.saw('reconnect', 'hint')
  })

  test('a page with the wrong key still gets its fallback poll', async (t) => {
    const app = await appPage(t)
    const polls = await app.watch('cache-page', () => false, { key: 'wrong', fallback: 500 })
    await polls.saw('fallback')
  })
})

describe('with sockets blocked', { concurrency: 2 }, () => {
  test('long polls bring each hint once, and no poll before one', async (t) => {
    const app = await appPage(t, { sockets: false })
    const channel = 'cache-a_1@=,.;'
    const polls = await app.watch(channel)
    await app.settle()
    await polls.saw()

    await app.hint(channel)
    await polls.saw('hint')
    await app.hint(channel)
    await polls.saw('hint', 'hint')
    await app.settle()
    await polls.saw('hint', 'hint')
  })

  test('a hint sent before the first long poll is not missed', async (t) => {
    const app = await appPage(t, { sockets: false })
    await app.hint('cache-early')
    await (await app.watch('cache-early')).saw('hint')
  })

  test('stopping a watch abandons its long poll', async (t) => {
    const app = await appPage(t, { sockets: false })
    const polls = await app.watch('cache-page')
    await until('a long poll', () => app.wire.longPolls.length)
    await polls.stop()
    await until('the long poll is aborted', () => app.wire.longPolls.at(-1).failure())
  })
})
