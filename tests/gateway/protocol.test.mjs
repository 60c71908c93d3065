import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { describeInBothModes } from '../support/modes.mjs'
import { signedPath } from '../support/pusher.mjs'
import { webService } from '../support/service.mjs'
import { channelAuth, connect, openSocket, pusherJs, serverSdk } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'

const SUBSCRIBED = 'pusher_internal:subscription_succeeded'

// Events keep their order, so a socket that gets this one has got all that came before.
async function flush(site, socket) {
  await socket.subscribe('flush')
  await serverSdk(site).trigger('flush', 'flushed', {})
  await socket.next('flushed')
}

async function post(site, path, body) {
  const response = await fetch(site.url + path, { method: 'POST', headers: { 'content-type': 'application/json' }, body })
  return { status: response.status, text: await response.text() }
}

describeInBothModes('the Pusher protocol', (deploy) => {
  async function gatewayFor(t, options) {
    const site = await deploy(t, { workers: 0, gateways: 1, ...options })
    return { site, gateway: site.gateways[0], sdk: serverSdk(site) }
  }

  test('frames have the shapes that every Pusher client expects', async (t) => {
    const { gateway, sdk } = await gatewayFor(t)
    const socket = await connect(t, gateway)
    const channel = 'a_1@=,.;'

    assert.match(socket.id, /^\d+\.\d+$/)
    assert.ok(JSON.parse(socket.frames[0].data).activity_timeout > 0)
    assert.deepEqual(await socket.subscribe(channel), { event: SUBSCRIBED, channel, data: '{}' })
    await sdk.trigger(channel, 'news', { city: 'Köln' })
    assert.deepEqual(await socket.next('news'), { event: 'news', channel, data: '{"city":"Köln"}' })
    await socket.roundTrip()
  })

  test('stock pusher-js and the server SDK work on public, private, cache and private-cache channels', async (t) => {
    const { site, sdk } = await gatewayFor(t)
    const client = pusherJs(t, site)
    const channels = ['a_1@=,.;', 'private-page', 'cache-page', 'private-cache-page']
    const lists = await Promise.all(channels.map(client.join))

    await sdk.trigger(channels, 'to-all', { n: 1 })
    await sdk.triggerBatch(channels.map((channel) => ({ channel, name: 'to-one', data: { channel } })))

    await until('both events everywhere', () => lists.every((list) => list.length >= 2))
    assert.deepEqual(lists, channels.map((channel) => [['to-all', { n: 1 }], ['to-one', { channel }]]))
  })

  test('an event skips the socket that it names, other channels, and a socket that has unsubscribed', async (t) => {
    const { site, gateway, sdk } = await gatewayFor(t)
    const sockets = await Promise.all(times(4, () => connect(t, gateway)))
    const [listener, sender, leaver, stranger] = sockets
    for (const socket of [listener, listener, sender, leaver]) await socket.subscribe('page')
    await stranger.subscribe('other-page')
    leaver.send('pusher:unsubscribe', { channel: 'page' })
    await leaver.roundTrip()

    await sdk.trigger('page', 'news', {}, { socket_id: sender.id })

    for (const socket of sockets) await flush(site, socket)
    assert.deepEqual(sockets.map((socket) => socket.all('news').length), [1, 0, 0, 0])
  })

  test('a subscriber to a cache channel who comes 500 ms after the hint gets it', async (t) => {
    const service = await webService(t)
    const { site, gateway } = await gatewayFor(t, { workers: 1 })
    const [early, late] = [await connect(t, gateway), await connect(t, gateway)]
    await early.subscribe('cache-page')
    assert.equal((await early.next('pusher:cache_miss')).channel, 'cache-page')

    await site.publish({ url: service.url(), channel: 'cache-page' })
    await early.next('poll')
    await sleep(500)
    await late.subscribe('cache-page')

    assert.deepEqual(await late.next('poll'), { event: 'poll', channel: 'cache-page', data: '{}' })
    assert.deepEqual(late.all('pusher:cache_miss'), [])
  })

  test('a cache channel replays only its last event, and a plain channel none', async (t) => {
    const { site, gateway, sdk } = await gatewayFor(t)
    const socket = await connect(t, gateway)
    for (const version of [1, 2]) await sdk.trigger(['cache-page', 'page'], 'news', { version })
    await flush(site, socket)

    for (const channel of ['cache-page', 'page']) await socket.subscribe(channel)

    await flush(site, socket)
    assert.deepEqual(socket.all('news'), [{ event: 'news', channel: 'cache-page', data: '{"version":2}' }])
  })

  test('a wrong, stale or body-mismatched signature gets 401 and publishes nothing', async (t) => {
    const { site, gateway } = await gatewayFor(t)
    const socket = await connect(t, gateway)
    await socket.subscribe('page')
    const event = { name: 'news', channel: 'page', data: '{}' }

    for (const [path, body] of [['/apps/1/events', JSON.stringify(event)], ['/apps/1/batch_events', JSON.stringify({ batch: [event] })]]) {
      const good = { key: site.key, secret: site.secret, path, body }
      const faults = [{ secret: 'another secret' }, { key: 'another' }, { time: Math.floor(Date.now() / 1000) - 700 }, { body: '{}' }]
      for (const fault of faults) assert.equal((await post(site, signedPath({ ...good, ...fault }), body)).status, 401, JSON.stringify(fault))
      assert.equal((await post(site, path, body)).status, 401)
      assert.deepEqual(await post(site, signedPath(good), body), { status: 200, text: '{}' })
    }

    await flush(site, socket)
    assert.equal(socket.all('news').length, 2)
  })

  test("the events API keeps Pusher's limits", async (t) => {
    const { site } = await gatewayFor(t)
    const event = { name: 'news', channel: 'page', data: '{}' }
    const cases = [
      [200, 'events', { name: 'news', data: '{}', channels: times(100, (number) => `page-${number}`) }],
      [400, 'events', { name: 'news', data: '{}', channels: times(101, (number) => `page-${number}`) }],
      [413, 'events', { ...event, data: 'x'.repeat(11_000) }],
      [400, 'events', { ...event, channel: 'no spaces' }],
      [400, 'events', { channel: 'page' }],
      [400, 'batch_events', { batch: times(11, () => event) }],
    ]

    for (const [status, route, json] of cases) {
      const body = JSON.stringify(json)
      const path = signedPath({ key: site.key, secret: site.secret, path: `/apps/1/${route}`, body })
      assert.equal((await post(site, path, body)).status, status, body.slice(0, 80))
    }
  })

  test('a private channel without valid auth gets nothing', async (t) => {
    const { site, gateway, sdk } = await gatewayFor(t)
    const [member, outsider] = [await connect(t, gateway), await connect(t, gateway)]

    for (const channel of ['private-page', 'private-cache-page']) {
      await member.subscribe(channel, channelAuth(site, member.id, channel))
      await sdk.trigger(channel, 'secret', {})
      await member.next('secret')
      const forgeries = [
        undefined,
        'junk',
        channelAuth(site, member.id, channel),
        channelAuth(site, outsider.id, 'private-other'),
        channelAuth({ key: site.key, secret: 'another secret' }, outsider.id, channel),
      ]
      for (const auth of forgeries) {
        outsider.send('pusher:subscribe', { channel, auth })
        await outsider.next('pusher:error')
      }
      await sdk.trigger(channel, 'secret', {})
      await member.next('secret')
    }

    assert.deepEqual(outsider.all(SUBSCRIBED), [])
    await flush(site, outsider)
    assert.deepEqual(outsider.all('secret'), [])
  })

  test('a client cannot publish, and client events and presence get a clear error', async (t) => {
    const { site, gateway } = await gatewayFor(t)
    const [sender, listener] = [await connect(t, gateway), await connect(t, gateway)]
    for (const socket of [sender, listener]) await socket.subscribe('private-page', channelAuth(site, socket.id, 'private-page'))

    sender.send('client-typing', {}, { channel: 'private-page' })
    assert.match((await sender.next('pusher:error')).data.message, /client event/i)
    sender.send('pusher:subscribe', { channel: 'presence-room', auth: channelAuth(site, sender.id, 'presence-room:{}'), channel_data: '{}' })
    assert.match((await sender.next('pusher:error')).data.message, /presence/i)
    sender.send('poll', {}, { channel: 'private-page' })
    await sender.roundTrip()

    await flush(site, listener)
    assert.deepEqual([...listener.all('client-typing'), ...listener.all('poll')], [])
  })

  test('an empty channel name, junk frames and an oversized frame harm only their own socket', async (t) => {
    const { gateway, sdk } = await gatewayFor(t)
    const [bystander, clumsy] = [await connect(t, gateway), await connect(t, gateway)]
    await bystander.subscribe('page')
    const subscriptions = [{ channel: '' }, { channel: 'x'.repeat(165) }, { channel: 'Köln' }, { channel: 7 }, null]
    const junk = ['', 'not JSON', '[]', 'null', ...subscriptions.map((data) => JSON.stringify({ event: 'pusher:subscribe', data }))]

    for (const text of junk) {
      clumsy.ws.send(text)
      assert.equal(typeof (await clumsy.next('pusher:error')).data.message, 'string', text)
    }
    await clumsy.roundTrip()
    clumsy.send('pusher:ping', 'x'.repeat(5000))
    await clumsy.closed()

    await sdk.trigger('page', 'news', {})
    await bystander.next('news')
    assert.deepEqual(bystander.all('pusher:error'), [])
  })

  test('a wrong app key closes the socket with 4001', async (t) => {
    const { gateway } = await gatewayFor(t)
    const socket = openSocket(t, gateway, { key: 'wrong' })

    assert.equal(await socket.closed(), 4001)
    assert.deepEqual(socket.all('pusher:connection_established'), [])
  })
})
