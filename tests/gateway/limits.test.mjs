import assert from 'node:assert/strict'
import net from 'node:net'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { connect, openSocket, serverSdk } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'

const SUBSCRIBED = 'pusher_internal:subscription_succeeded'

async function gatewayFor(t, env) {
  const site = await deployment(t, { embedded: true, hints: 'gateway', env })
  return { gateway: site.gateways[0], sdk: serverSdk(site) }
}

const untilMetric = (gateway, name, value) => until(`${name} to be ${value}`, async () => (await gateway.metric(name)) === value)

describe("a gateway's limits", { concurrency: true }, () => {
  test('a browser that stops reading is closed and delays nobody', async (t) => {
    const { gateway, sdk } = await gatewayFor(t)
    const [reader, stalled] = [await connect(t, gateway), await connect(t, gateway)]
    for (const socket of [reader, stalled]) await socket.subscribe('page')
    stalled.ws.pause()
    const batch = times(10, () => ({ channel: 'page', name: 'bulk', data: 'x'.repeat(9000) }))

    // The kernel buffers some megabytes before the gateway's own outbox begins to fill.
    for (let sent = 1; sent <= 300 && (await gateway.metric('sidefetch_sockets')) === 2; sent++) {
      await sdk.triggerBatch(batch)
      await until('the reader to keep up', () => reader.all('bulk').length === sent * batch.length)
    }

    await untilMetric(gateway, 'sidefetch_sockets', 1)
    await reader.roundTrip()
    stalled.ws.resume()
    await stalled.closed()
    assert.ok(stalled.all('bulk').length < reader.all('bulk').length)
  })

  test('10,000 one-use channels leave nothing behind', async (t) => {
    const { gateway } = await gatewayFor(t)

    // Half of the sockets unsubscribe and stay; the others just go away.
    for (let page = 0; page < 100; page++) {
      const socket = await connect(t, gateway)
      const channels = times(100, (number) => `cache-${page}-${number}`)
      for (const channel of channels) socket.send('pusher:subscribe', { channel })
      await socket.roundTrip()
      assert.equal(socket.all(SUBSCRIBED).length, 100)
      if (page === 0) assert.equal(await gateway.metric('sidefetch_channels'), 100)
      if (page % 2) socket.ws.terminate()
      else for (const channel of channels) socket.send('pusher:unsubscribe', { channel })
    }

    await untilMetric(gateway, 'sidefetch_channels', 0)
    await untilMetric(gateway, 'sidefetch_sockets', 50)
    assert.equal(await gateway.metric('sidefetch_remembered_events'), 0)
  })

  test('events are remembered for at most 100,000 channels, the newest among them', async (t) => {
    const { gateway, sdk } = await gatewayFor(t)

    for (let call = 0; call < 1010; call++) await sdk.trigger(times(100, (number) => `cache-${call}-${number}`), 'poll', {})

    const socket = await connect(t, gateway)
    await socket.subscribe('cache-1009-99')
    await socket.next('poll')
    assert.ok((await gateway.metric('sidefetch_remembered_events')) <= 100_000)
  })

  test('past the socket limit, new sockets are refused and publishing still works', async (t) => {
    const { gateway, sdk } = await gatewayFor(t, { SIDEFETCH_MAX_SOCKETS: '10' })
    const sockets = await Promise.all(times(10, () => connect(t, gateway)))
    await sockets[0].subscribe('page')

    const refused = openSocket(t, gateway)
    await refused.closed()
    assert.match(refused.error.message, /503/)

    await sdk.trigger('page', 'news', {})
    await sockets[0].next('news')
    sockets[1].ws.close()
    await untilMetric(gateway, 'sidefetch_sockets', 9)
    await connect(t, gateway)
  })

  test('a socket gets 100 subscriptions, and an error for the next', async (t) => {
    const { gateway } = await gatewayFor(t)
    const socket = await connect(t, gateway)

    for (let number = 0; number <= 100; number++) socket.send('pusher:subscribe', { channel: `page-${number}` })

    await socket.next('pusher:error')
    assert.equal(socket.all(SUBSCRIBED).length, 100)
  })

  test('a connection that does not finish its handshake in 10 s is closed', async (t) => {
    const { gateway } = await gatewayFor(t)

    const connections = ['', 'GET /app/sidefetch?protocol=7 HTTP/1.1\r\nHost: 127.0.0.1\r\n'].map((start) => {
      const connection = net.connect(gateway.port, '127.0.0.1', () => connection.write(start))
      t.after(() => connection.destroy())
      return connection.on('error', () => {}).resume()
    })

    await until('both to be closed', () => connections.every((connection) => connection.destroyed), 14)
    assert.equal(await gateway.status('/healthz'), 200)
  })

  test('a silent socket is pinged and then closed with 4201, while one that answers stays', async (t) => {
    const { gateway } = await gatewayFor(t, { SIDEFETCH_PING_AFTER: '3s' })
    const [lively, silent] = [await connect(t, gateway), await connect(t, gateway, { autoPong: false })]
    const pings = (socket) => socket.pings + socket.all('pusher:ping').length
    lively.ws.on('message', (text) => JSON.parse(text).event === 'pusher:ping' && lively.send('pusher:pong', {}))

    assert.equal(await silent.closed(), 4201)
    assert.ok(pings(silent) > 0)

    await until('a second ping', () => pings(lively) >= 2)
    await lively.roundTrip()
  })
})
