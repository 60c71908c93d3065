import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'
import { webService } from '../support/service.mjs'
import { connect, pusherJs, serverSdk } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'

const longPoll = (gateway, channel, cursor) =>
  fetch(`${gateway.url}/poll/sidefetch/${channel}${cursor ? `?after=${encodeURIComponent(cursor)}` : ''}`, { signal: AbortSignal.timeout(40_000) })

const pollAnswer = async (...args) => (await longPoll(...args)).json()

// A pusher-js client and a raw socket on each gateway, all on `channel`. Gives a function that checks one delivery.
async function audience(t, site, channel) {
  const lists = await Promise.all(site.gateways.map((gateway) => pusherJs(t, site, gateway).join(channel)))
  const sockets = await Promise.all(site.gateways.map((gateway) => connect(t, gateway)))
  for (const socket of sockets) await socket.subscribe(channel)

  return async (event, data) => {
    for (const socket of sockets) assert.deepEqual(await socket.next(event), { event, channel, data: JSON.stringify(data) })
    await until(`pusher-js to hear ${event}`, () => lists.every((list) => list.length > 0))
    for (const list of lists) assert.deepEqual(list.splice(0), [[event, data]])
  }
}

async function assertEveryPathDelivers(site, allHear, channel, url) {
  for (const [index, gateway] of site.gateways.entries()) {
    await serverSdk(site, gateway).trigger(channel, 'news', { from: index })
    await allHear('news', { from: index })
  }
  await site.publish({ url, channel })
  await allHear('poll', {})
}

describe('two gateways', { concurrency: true }, () => {
  test('an event given to either, or a hint from a worker, reaches pusher-js and raw sockets on both, once', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { gateways: 2 })

    await assertEveryPathDelivers(site, await audience(t, site, 'page'), 'page', service.url())
  })

  test('they deliver again after RabbitMQ restarts, to the sockets that were open', async (t) => {
    const server = await rabbitmq()
    t.after(server.close)
    const service = await webService(t)
    const site = await deployment(t, { gateways: 2, amqpUrl: server.url })
    const allHear = await audience(t, site, 'page')

    await server.stop()
    for (const child of site.processes) await until('it to be not ready', async () => (await child.status('/readyz')) === 503)
    await server.start()
    await Promise.all(site.processes.map((child) => child.ready()))

    await assertEveryPathDelivers(site, allHear, 'page', service.url())
  })

  test("any program's message on the hint exchange is a hint, and junk there harms nothing", async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 2 })
    const allHear = await audience(t, site, 'job-17')

    for (const junk of ['not JSON', '{}', '{"channel":null}', '{"channel":""}']) await site.hint(junk)
    await site.hint({ channel: 'job-17' })

    await allHear('poll', {})
  })

  test('a cache channel replays on one gateway what was given to the other', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 2 })
    const witness = await connect(t, site.gateways[1])
    await witness.subscribe('cache-price')
    await serverSdk(site, site.gateways[0]).trigger('cache-price', 'price', { eur: 3 })
    await witness.next('price')

    const events = await pusherJs(t, site, site.gateways[1]).join('cache-price')

    await until('the replay', () => events.length > 0)
    assert.deepEqual(events, [['price', { eur: 3 }]])
  })

  test('on SIGTERM sockets are asked to reconnect, spread over seconds', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 1 })
    const sockets = await Promise.all(times(50, () => connect(t, site.gateways[0])))

    assert.equal(await site.gateways[0].kill('SIGTERM'), 0)

    assert.deepEqual(await Promise.all(sockets.map((socket) => socket.closed())), times(50, () => 4200))
    const moments = sockets.map(({ closedAt }) => closedAt)
    assert.ok(Math.max(...moments) - Math.min(...moments) >= 1000, 'they were closed together')
  })

  test('pusher-js comes back by itself to a gateway that was restarted', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 1 })
    const client = pusherJs(t, site)
    const events = await client.join('page')
    const firstId = client.connection.socket_id

    await site.gateways[0].kill('SIGTERM')
    await site.start('gateway', { port: site.gateways[0].port })
    await until('a new subscription', () => client.connection.socket_id !== firstId && client.channel('page').subscribed, 60)
    await site.hint({ channel: 'page' })

    await until('the hint', () => events.length > 0)
    assert.deepEqual(events, [['poll', {}]])
  })

  test('a long poll is woken by a hint, and its cursor misses no hint on the other gateway', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 2 })
    let cursor

    for (const gateway of [...site.gateways, ...site.gateways]) {
      const held = pollAnswer(gateway, 'cache-page', cursor)
      await site.hint({ channel: 'cache-page' })
      const answer = await held
      assert.equal(answer.poll, true)
      assert.notEqual(answer.cursor, cursor)
      cursor = answer.cursor
    }
  })

  test('a long poll counts a recent hint only until its cursor has passed it, and is held at most 25 s', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 2 })
    const [first, second] = site.gateways
    await site.hint({ channel: 'cache-page' })

    const recent = await pollAnswer(first, 'cache-page')
    const began = Date.now()
    const quiet = await pollAnswer(first, 'cache-page', recent.cursor)
    const held = Date.now() - began
    await site.hint({ channel: 'cache-page' })
    const between = await pollAnswer(second, 'cache-page', quiet.cursor)

    assert.deepEqual([recent.poll, quiet.poll, between.poll], [true, false, true])
    // Heroku's router gives up at 30 s.
    assert.ok(held > 15_000 && held < 29_000, `held for ${held} ms`)
  })

  test('any origin may long-poll, but not with a wrong key, on a private channel or on an illegal one', async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 1 })
    const [gateway] = site.gateways
    for (const channel of ['private-page', 'cache-page']) await site.hint({ channel })

    const response = await longPoll(gateway, 'cache-page')

    assert.equal(response.headers.get('access-control-allow-origin'), '*')
    assert.match(response.headers.get('cache-control'), /no-store/)
    for (const path of ['/poll/wrong/cache-page', '/poll/sidefetch/private-page', '/poll/sidefetch/no%20spaces']) {
      assert.match(String(await gateway.status(path)), /^4\d\d$/, path)
    }
  })
})
