import assert from 'node:assert/strict'
import { test } from 'node:test'
import { gate, webService } from '../support/service.mjs'
import { channelAuth, connect } from '../support/sockets.mjs'
import { until } from '../support/wait.mjs'
import { LOOPBACK, describeOnBothDatabases, statusOf } from './support.mjs'

describeOnBothDatabases('apps that use the same URL and channel', (host) => {
  // Two hosted apps and the operator's own, as `everyone`.
  async function neighbours(t, options) {
    const site = await host(t, { apps: { alpha: [LOOPBACK], beta: [LOOPBACK] }, ...options })
    return { site, everyone: Object.values(site.apps).map((app) => site.as(app)) }
  }

  test('share no record', async (t) => {
    const service = await webService(t, (call) => `answer ${call.number}`)
    const { everyone } = await neighbours(t)
    const request = { url: service.url() }

    for (const [index, app] of everyone.entries()) {
      assert.equal((await app.api('/v1/fetch?publish=false', request)).json.state, 'pending')
      assert.equal((await app.fetch(request)).body, `answer ${index + 1}`)
    }

    for (const [index, app] of everyone.entries()) assert.equal((await app.fetch([request]))[0].body, `answer ${index + 1}`)
  })

  test('share no fetch that is in flight', async (t) => {
    const held = gate()
    const service = await webService(t, (call) => held.then(() => `answer ${call.number}`))
    const { everyone } = await neighbours(t)

    const answers = Promise.all(everyone.map((app) => app.fetch({ url: service.url() })))
    await until('a call for each app', () => service.calls.length === 3)
    held.open()

    assert.deepEqual((await answers).map(({ body }) => body).sort(), ['answer 1', 'answer 2', 'answer 3'])
  })

  test('forget only their own records', async (t) => {
    const service = await webService(t)
    const { everyone } = await neighbours(t)
    const request = { url: service.url() }
    const states = () => Promise.all(everyone.map(async (app) => (await app.api('/v1/fetch?publish=false', request)).json.state))

    for (const forgetful of everyone) {
      await Promise.all(everyone.map((app) => app.fetch(request)))
      await forgetful.api('/v1/forget', request)
      assert.deepEqual(await states(), everyone.map((app) => (app === forgetful ? 'pending' : 'ready')))
    }
  })

  test("hear on a socket only their own fetches' hints, /v1/hint, events and batches", async (t) => {
    const service = await webService(t)
    const { everyone } = await neighbours(t)
    const sockets = await Promise.all(everyone.map((app) => app.listen('page')))
    const ways = [
      ['poll', (app) => app.api('/v1/fetch', { url: service.url(), channel: 'page' })],
      ['poll', (app) => app.api('/v1/hint', { channel: 'page' })],
      ['news', (app) => app.pusher.trigger('page', 'news', {})],
      ['batch', (app) => app.pusher.triggerBatch([{ channel: 'page', name: 'batch', data: {} }])],
    ]

    for (const [index, app] of everyone.entries()) {
      for (const [event, send] of ways) {
        await send(app)
        await sockets[index].next(event)
      }
    }

    for (const socket of sockets) {
      await socket.roundTrip()
      assert.deepEqual(socket.frames.map(({ event }) => event).filter((event) => !event.startsWith('pusher')), ways.map(([event]) => event))
    }
  })

  test('are replayed only their own last event on a cache channel', async (t) => {
    const { everyone } = await neighbours(t)

    for (const [index, app] of everyone.entries()) {
      const early = await app.listen('cache-price')
      await early.next('pusher:cache_miss')
      await app.pusher.trigger('cache-price', 'price', { index })
      await early.next('price')
    }

    for (const [index, app] of everyone.entries()) {
      const late = await app.listen('cache-price')
      assert.equal((await late.next('price')).data, JSON.stringify({ index }))
    }
  })

  test("are not woken from a long poll by another's hint, whether it came before or during", async (t) => {
    const { site, everyone } = await neighbours(t)
    const [gateway] = site.gateways
    const hintAndHear = async (app, channel) => {
      await app.api('/v1/hint', { channel })
      assert.equal((await (await app.longPoll(channel)).json()).poll, true)
    }
    const oneIsHeld = () => until('one long poll to be held', async () => (await gateway.metric('sidefetch_sockets')) === 1)

    for (const [index, app] of everyone.entries()) {
      const [channel, others] = [`cache-page-${index}`, everyone.filter((other) => other !== app)]
      for (const other of others) await hintAndHear(other, channel)
      const held = app.longPoll(channel)
      await oneIsHeld()
      for (const other of others) await hintAndHear(other, channel)
      await oneIsHeld()

      await app.api('/v1/hint', { channel })
      assert.equal((await (await held).json()).poll, true)
    }
  })

  test("cannot sign for each other's events or private channels, nor open the operator's pages", async (t) => {
    const { site } = await neighbours(t)
    const { alpha, beta, own } = site.apps

    for (const other of [beta, own]) {
      for (const mixed of [{ ...alpha, appId: other.appId }, { ...other, secret: alpha.secret }]) {
        assert.equal(await statusOf(site.as(mixed).pusher.trigger('page', 'news', {})), 401)
      }
      const socket = await connect(t, site.gateways[0], { key: other.key })
      for (const signer of [alpha, { ...other, secret: alpha.secret }]) {
        socket.send('pusher:subscribe', { channel: 'private-page', auth: channelAuth(signer, socket.id, 'private-page') })
        assert.equal((await socket.next('pusher:error')).data.code, 4009)
      }
      await socket.subscribe('private-page', channelAuth(other, socket.id, 'private-page'))
    }
    for (const path of ['/metrics', '/dashboard', '/dashboard/data']) {
      assert.equal((await fetch(site.url + path, { headers: { authorization: `Bearer ${alpha.secret}` } })).status, 401, path)
    }
  })

  test("are hinted on the gateways, and never through the operator's PUSHER_URL", async (t) => {
    const service = await webService(t)
    const { site, everyone: [alpha, , own] } = await neighbours(t, { hints: 'pusher' })
    const socket = await alpha.listen('hosted')

    await alpha.api('/v1/fetch', { url: service.url(), channel: 'hosted' })
    await alpha.api('/v1/hint', { channel: 'hosted' })
    await until('both hints', () => socket.all('poll').length === 2)
    await own.api('/v1/fetch', { url: service.url(), channel: 'own' })

    await site.hinted('own')
    assert.deepEqual([...site.hints.keys()], ['own'])
  })

  test('use a named credential only where it lists them', async (t) => {
    const service = await webService(t)
    const config = ({ alpha }) => `
      [credentials.shared]
      origins = ["${service.origin}"]
      apps = [${alpha.appId}]
      headers = { authorization = { env = "TOKEN" } }
      [credentials.kept]
      origins = ["${service.origin}"]
      headers = { authorization = { env = "TOKEN" } }`
    const { everyone } = await neighbours(t, { config, env: { TOKEN: 'Bearer token-canary' } })
    const outcomes = async (credential) => {
      const records = await Promise.all(everyone.map((app) => app.fetch({ url: service.url(), credential })))
      return records.map((record) => record.error ?? record.state)
    }

    assert.deepEqual(await outcomes('shared'), ['ready', 'invalid_request', 'ready'])
    assert.deepEqual(await outcomes('kept'), ['invalid_request', 'invalid_request', 'ready'])
    assert.deepEqual(service.calls.map(({ headers }) => headers.authorization), Array(3).fill('Bearer token-canary'))
  })

  test('reach SIDEFETCH_ALLOW_NETWORKS only once it is granted', async (t) => {
    const service = await webService(t)
    const site = await host(t, { apps: { alpha: [], beta: [LOOPBACK] } })
    const { alpha, beta, own } = site.apps
    // These leave connections open, which the app without the grant must not be given.
    for (const app of [beta, own]) assert.equal((await site.as(app).fetch({ url: service.url() })).state, 'ready')

    for (const url of [service.url(), `http://localhost:${service.port}/`]) {
      assert.equal((await site.as(alpha).fetch({ url, public_only: false })).error, 'blocked', url)
    }
    const grant = { app: 0, private_networks: true }
    assert.equal((await site.as(alpha).api('/v1/fetch', { url: service.url(), grant })).status, 400)
    assert.equal(service.calls.length, 2)

    await site.admin('update', 'alpha', LOOPBACK)
    await until('the grant', async () => (await site.as(alpha).fetch({ url: service.url(`/${Date.now()}`) })).state === 'ready', 5)
  })

  test('fetch only from their allowed hosts, also after a redirect', async (t) => {
    const elsewhere = await webService(t, () => 'elsewhere', { host: '127.0.0.2' })
    const service = await webService(t, ({ path }) => (path === '/away' ? { status: 302, headers: { location: elsewhere.url() } } : 'here'))
    const site = await host(t, { apps: { alpha: [LOOPBACK, '--hosts', '127.0.0.1'], beta: [LOOPBACK] } })
    const outcomes = async (app) => {
      const records = await site.as(app).fetch([service.url(), service.url('/away'), elsewhere.url()].map((url) => ({ url })))
      return records.map((record) => record.error ?? record.body)
    }

    assert.deepEqual(await outcomes(site.apps.alpha), ['here', 'blocked', 'blocked'])
    assert.equal(elsewhere.connections, 0)
    assert.deepEqual(await outcomes(site.apps.beta), ['here', 'elsewhere', 'elsewhere'])
  })

  test('are not paused when a host tells another to slow down', async (t) => {
    const service = await webService(t, ({ number }) => (number === 1 ? { status: 429, headers: { 'retry-after': '120' } } : 'ok'))
    const { everyone: [alpha, ...others] } = await neighbours(t)

    assert.equal((await alpha.fetch({ url: service.url() })).state, 'failed')

    for (const app of others) assert.equal((await app.fetch({ url: service.url() })).body, 'ok')
  })
})
