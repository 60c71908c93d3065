import assert from 'node:assert/strict'
import { test } from 'node:test'
import { gate, webService } from '../support/service.mjs'
import { channelAuth, connect, openSocket } from '../support/sockets.mjs'
import { until } from '../support/wait.mjs'
import { LOOPBACK, appFrom, describeOnBothDatabases, owner, statusOf } from './support.mjs'

const PROMISED_SECONDS = 5
const [UNKNOWN_APP, DISABLED, RECONNECT] = [4001, 4003, 4200]

describeOnBothDatabases('on two gateways, within 5 s', (host) => {
  async function twoGateways(t, options) {
    const site = await host(t, { embedded: false, workers: 0, gateways: 2, apps: { shop: [LOOPBACK], bystander: [] }, ...options })
    const onBoth = (app, action) => Promise.all(site.gateways.map((gateway) => action(site.as(app, gateway), gateway)))
    const bystanders = await onBoth(site.apps.bystander, (client) => client.listen('page'))
    return {
      site,
      onBoth,
      listen: (app) => onBoth(app, (client) => client.listen('page')),
      answers: (app, wanted, seconds = PROMISED_SECONDS) =>
        onBoth(app, (client) => until(`the status ${wanted}`, async () => (await client.status()) === wanted, seconds)),
      assertBystandersStay: () => Promise.all(bystanders.map((socket) => socket.roundTrip())),
    }
  }

  const closeCodes = (sockets, seconds = PROMISED_SECONDS) => Promise.all(sockets.map((socket) => socket.closed(seconds)))

  async function assertRefusedEverywhere(t, client, gateway, key) {
    assert.equal(await statusOf(client.api('/v1/forget', { url: gateway.url })), 401)
    assert.equal(await statusOf(client.api('/v1/hint', { channel: 'page' })), 401)
    assert.equal(await statusOf(client.pusher.trigger('page', 'news', {})), 401)
    assert.equal(await statusOf(client.longPoll('page')), 404)
    assert.equal(await openSocket(t, gateway, { key }).closed(), UNKNOWN_APP)
  }

  test('a rotation with no overlap ends the old secret, and makes open sockets sign in again', async (t) => {
    const { site, onBoth, listen, answers, assertBystandersStay } = await twoGateways(t)
    const old = site.apps.shop
    const sockets = await listen(old)

    const renewed = appFrom(await site.admin('rotate', 'shop', '--overlap', '0s'))

    const [codes] = await Promise.all([closeCodes(sockets), answers(old, 401), answers(renewed, 202)])
    assert.deepEqual(codes, [RECONNECT, RECONNECT])
    assert.deepEqual([renewed.appId, renewed.key], [old.appId, old.key])
    await onBoth(old, async (client, gateway) => {
      assert.equal(await statusOf(client.pusher.trigger('page', 'news', {})), 401)
      const socket = await connect(t, gateway, { key: old.key })
      socket.send('pusher:subscribe', { channel: 'private-page', auth: channelAuth(old, socket.id, 'private-page') })
      assert.equal((await socket.next('pusher:error')).data.code, 4009)
      await socket.subscribe('private-page', channelAuth(renewed, socket.id, 'private-page'))
    })
    await assertBystandersStay()
  })

  test('during an overlap both secrets work and sockets stay, until the next rotation ends the older', async (t) => {
    const { site, onBoth, listen, answers } = await twoGateways(t)
    const first = site.apps.shop
    const sockets = await listen(first)

    const second = appFrom(await site.admin('rotate', 'shop'))

    await answers(second, 202)
    await answers(first, 202, 0)
    for (const app of [first, second]) await onBoth(app, (client) => client.pusher.trigger('page', 'news', {}))
    for (const socket of sockets) await until('all four events', () => socket.all('news').length === 4)

    const third = appFrom(await site.admin('rotate', 'shop'))

    await Promise.all([answers(first, 401), answers(third, 202), closeCodes(sockets)])
    await answers(second, 202, 0)
  })

  test('the old secret ends by itself when its overlap runs out', async (t) => {
    const { site, listen, answers } = await twoGateways(t)
    const sockets = await listen(site.apps.shop)
    const began = Date.now()

    const renewed = appFrom(await site.admin('rotate', 'shop', '--overlap', '3s'))

    const [codes] = await Promise.all([closeCodes(sockets, 3 + PROMISED_SECONDS), answers(site.apps.shop, 401, 3 + PROMISED_SECONDS)])
    assert.deepEqual(codes, [RECONNECT, RECONNECT])
    for (const { closedAt } of sockets) assert.ok(closedAt - began >= 3000, `closed after ${closedAt - began} ms`)
    await answers(renewed, 202, 0)
  })

  test('disabling refuses every route and ends sockets and long polls, and enabling undoes it', async (t) => {
    const { site, onBoth, listen, answers, assertBystandersStay } = await twoGateways(t)
    const { shop } = site.apps
    const sockets = await listen(shop)
    let polls
    onBoth(shop, async (client) => (await (await client.longPoll('page')).json()).poll).then((ended) => (polls = ended), () => {})
    for (const gateway of site.gateways) await until('the long poll', async () => (await gateway.metric('sidefetch_sockets')) === 3)

    await site.admin('disable', 'shop')

    const [codes] = await Promise.all([closeCodes(sockets), answers(shop, 401), until('the long polls to end', () => polls, PROMISED_SECONDS)])
    assert.deepEqual([codes, polls], [[DISABLED, DISABLED], [false, false]])
    await onBoth(shop, (client, gateway) => assertRefusedEverywhere(t, client, gateway, shop.key))
    await assertBystandersStay()

    await site.admin('enable', 'shop')

    await answers(shop, 202)
    await listen(shop)
  })

  test('deleting refuses every route and ends sockets, for good', async (t) => {
    const { site, onBoth, listen, answers, assertBystandersStay } = await twoGateways(t)
    const { shop } = site.apps
    const sockets = await listen(shop)

    await site.admin('delete', 'shop')

    const [codes] = await Promise.all([closeCodes(sockets), answers(shop, 401)])
    assert.deepEqual(codes, [DISABLED, DISABLED])
    await onBoth(shop, (client, gateway) => assertRefusedEverywhere(t, client, gateway, shop.key))
    assert.equal((await site.cli(['apps', 'enable', shop.appId])).code, 1)
    await assertBystandersStay()
  })

  test("what an owner does on one gateway's pages holds on the other", async (t) => {
    const { site, listen, answers } = await twoGateways(t)
    const ada = await owner(site)

    const app = await ada.createApp('Shop')
    await answers(app, 202)

    let sockets = await listen(app)
    ada.gateway = site.gateways[1]
    await ada.post(`${app.path}/rotate`, { overlap_hours: 0 })
    const renewed = await ada.appAt(app.path)
    await Promise.all([closeCodes(sockets), answers(app, 401), answers(renewed, 202)])

    sockets = await listen(renewed)
    await ada.post(`${app.path}/delete`)
    await Promise.all([closeCodes(sockets), answers(renewed, 401)])
  })

  test('a call that was waiting when its app was disabled is not given the answer', async (t) => {
    const held = gate()
    const service = await webService(t, () => held)
    const { site, answers } = await twoGateways(t, { workers: 1 })
    const waiting = site.as(site.apps.shop).api('/v1/fetch?wait=20', { url: service.url() })
    await until('the call', () => service.calls.length === 1)

    await site.admin('disable', 'shop')
    await answers(site.apps.shop, 401)
    held.open('too late')

    assert.equal((await waiting).status, 401)
  })
}, { concurrency: 7 })
