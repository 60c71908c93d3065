import assert from 'node:assert/strict'
import { test } from 'node:test'
import { gate, hang, webService } from '../support/service.mjs'
import { openSocket } from '../support/sockets.mjs'
import { times, until } from '../support/wait.mjs'
import { LOOPBACK, describeOnBothDatabases, statusOf } from './support.mjs'

describeOnBothDatabases('quotas', (host) => {
  async function greedyAndModest(t, ...flags) {
    const site = await host(t, { apps: { greedy: [LOOPBACK, ...flags], modest: [LOOPBACK] } })
    return { site, greedy: site.as(site.apps.greedy), modest: site.as(site.apps.modest) }
  }

  test("one app's flood gets 429, while another's requests to the same host are all answered", async (t) => {
    const held = gate()
    const service = await webService(t, ({ path }) => (path.startsWith('/flood') ? held : 'ok'))
    const { greedy, modest } = await greedyAndModest(t, '--rate', '5')
    const began = performance.now()
    const sender = async (number) => {
      const answers = []
      while (answers.length < 15) answers.push(await greedy.api('/v1/fetch', { url: service.url(`/flood/${number}/${answers.length}`) }))
      return answers
    }

    const [flood, records] = await Promise.all([
      Promise.all(times(10, sender)).then((lists) => lists.flat()),
      Promise.all(times(10, (number) => modest.fetch({ url: service.url(`/${number}`) }))),
    ])

    const [accepted, refused] = [202, 429].map((wanted) => flood.filter(({ status }) => status === wanted))
    assert.equal(accepted.length + refused.length, 150)
    assert.ok(accepted.length >= 5 && accepted.length <= 5 + (5 * (performance.now() - began)) / 1000, `${accepted.length} were accepted`)
    assert.deepEqual([refused[0].json.error, refused[0].headers.get('retry-after')], ['over_quota', '1'])
    assert.deepEqual(records.map(({ body }) => body), times(10, () => 'ok'))
    await until('the flooding app to be served again', async () => (await greedy.status()) === 202)
  })

  test('forgetting, hints and events count against the rate too', async (t) => {
    const { site, greedy } = await greedyAndModest(t, '--rate', '1')
    const calls = {
      forget: () => statusOf(greedy.api('/v1/forget', { url: site.url })),
      hint: () => statusOf(greedy.api('/v1/hint', { channel: 'page' })),
      events: () => statusOf(greedy.pusher.trigger('page', 'news', {})),
      batch_events: () => statusOf(greedy.pusher.triggerBatch([{ channel: 'page', name: 'news', data: {} }])),
    }

    for (const [name, call] of Object.entries(calls)) assert.ok((await Promise.all(times(10, call))).includes(429), name)
  })

  test('arrays do not raise the rate', async (t) => {
    const { site, greedy } = await greedyAndModest(t, '--rate', '2')
    const array = times(100, (number) => ({ url: `${site.url}/${number}` }))
    const began = performance.now()
    let accepted = 0

    // Two seconds' quota would have let a second array through, if an array cost no more than a second's.
    await until('two seconds of arrays', async () => {
      if ((await greedy.api('/v1/fetch?publish=false', array)).status === 202) accepted++
      return performance.now() - began > 2000
    })

    assert.ok(accepted <= 1, `${accepted * array.length} requests were accepted`)
  })

  test('an app with all its fetches in flight gets 429 for a new one, until one ends', async (t) => {
    const held = gate()
    const service = await webService(t, ({ path }) => (path.startsWith('/slow') ? held : 'ok'))
    const { greedy, modest } = await greedyAndModest(t, '--in-flight', '3')
    const ask = async (path) => (await greedy.api('/v1/fetch', { url: service.url(path) })).status
    for (const path of ['/slow/1', '/slow/2', '/slow/3']) assert.equal(await ask(path), 202)

    assert.equal(await ask('/fourth'), 429)
    assert.equal(await ask('/slow/1'), 202, 'asking again for one in flight costs no place')
    assert.equal((await modest.fetch({ url: service.url() })).body, 'ok')
    assert.equal(service.callsTo('/fourth').length, 0)

    held.open('at last')
    await until('a free place', async () => (await ask('/fourth')) === 202)
  })

  test('forgetting a record frees no place while its fetch runs', async (t) => {
    const service = await webService(t, ({ number }) => (number === 1 ? 'ok' : hang()))
    const { greedy } = await greedyAndModest(t, '--in-flight', '1')
    const request = { url: service.url() }
    const { fetched_at } = await greedy.fetch(request)
    await until('the refresh to be taken', async () => (await greedy.api('/v1/fetch', { ...request, ttl: 0, asked_at: fetched_at + 1 })).status === 202)
    await until('the refresh to start', () => service.calls.length === 2)

    await greedy.api('/v1/forget', request)

    // A call that waits sees the store through the same watcher as the quota does.
    await greedy.api('/v1/fetch?publish=false&wait=0.5', request)
    assert.equal((await greedy.api('/v1/fetch', { url: service.url('/another') })).status, 429)
  })

  test("an app whose fetches hang on many hosts leaves room in the worker for another's", async (t) => {
    const hanging = []
    while (hanging.length < 40) hanging.push(await webService(t, hang))
    const service = await webService(t)
    const site = await host(t, { apps: { greedy: [LOOPBACK], modest: [LOOPBACK] }, env: { SIDEFETCH_CONCURRENCY: '40' } })
    await site.as(site.apps.greedy).api('/v1/fetch', hanging.map((each) => ({ url: each.url() })))

    const { json } = await site.as(site.apps.modest).api('/v1/fetch?wait=10', { url: service.url() })

    assert.equal(json.state, 'ready')
  })

  test('an app with all its sockets open gets 429 for another or a long poll, until one closes', async (t) => {
    const { site, greedy, modest } = await greedyAndModest(t, '--sockets', '2')
    const [first, second] = [await greedy.listen('page'), await greedy.listen('page')]

    const third = openSocket(t, site.gateways[0], { key: site.apps.greedy.key })
    await third.closed()
    assert.match(third.error.message, /429/)
    assert.equal((await greedy.longPoll('page')).status, 429)
    await Promise.all([second.roundTrip(), ...times(3, () => modest.listen('page'))])

    first.ws.close()
    await until('a free place', async () => (await site.gateways[0].metric('sidefetch_sockets')) === 4)
    await greedy.listen('page')
  })

  test('an app may have as many calls waiting as sockets, and its visitors take none of those places', async (t) => {
    const held = gate()
    const service = await webService(t, () => held)
    const { greedy } = await greedyAndModest(t, '--sockets', '2')
    await Promise.all(times(2, () => greedy.listen('page')))

    const calls = times(3, () => statusOf(greedy.api('/v1/fetch?wait=20', { url: service.url() })))
    await Promise.race(calls)
    held.open('ok')

    assert.deepEqual((await Promise.all(calls)).sort(), [200, 200, 429])
  })

  test('a raised quota applies without a restart, and closes no socket', async (t) => {
    const { site, greedy } = await greedyAndModest(t, '--sockets', '1')
    await greedy.api('/v1/hint', { channel: 'page' })
    const socket = await greedy.listen('page')

    await site.admin('update', 'greedy', '--sockets', '2')

    await until('room for a long poll', async () => (await greedy.longPoll('page')).status === 200, 5)
    await socket.roundTrip()
  })

  test("an app that fills the gateway's memory of events pushes out none of another's", async (t) => {
    const { greedy, modest } = await greedyAndModest(t, '--rate', '100000')
    const witness = await greedy.listen('done')
    await modest.pusher.trigger('cache-price', 'price', { eur: 3 })

    // 36 MB, where a gateway remembers 32 MiB.
    for (let call = 0; call < 36; call++) await greedy.pusher.trigger(times(100, (number) => `cache-${call}-${number}`), 'bulk', 'x'.repeat(10_000))
    await greedy.pusher.trigger('done', 'done', {})
    await witness.next('done')

    const late = await modest.listen('cache-price')
    await late.roundTrip()
    assert.equal(late.all('price').length, 1)
  })
})
