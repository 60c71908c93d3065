import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { gate, hang, slowly, webService } from '../support/service.mjs'
import { connect } from '../support/sockets.mjs'
import { times } from '../support/wait.mjs'

describeInBothModes('the HTTP API', (deploy) => {
  const siteFor = (t, hints = 'gateway') => deploy(t, { gateways: 1, hints })

  test('asking again with the returned asked_at yields a no-store answer after one call', async (t) => {
    const service = await webService(t, () => ({ headers: { 'cache-control': 'no-store' }, body: 'just once' }))
    const site = await siteFor(t)
    const socket = await connect(t, site.gateways[0])
    await socket.subscribe('page')
    const request = { url: service.url(), channel: 'page' }

    const first = await site.api('/v1/fetch', request)
    assert.deepEqual([first.status, first.json.state], [202, 'pending'])
    await socket.next('poll')
    const second = await site.api('/v1/fetch', { ...request, asked_at: first.json.asked_at })

    assert.deepEqual([second.status, second.json.state, second.json.status, second.json.body], [200, 'ready', 200, 'just once'])
    assert.equal(service.calls.length, 1)
  })

  for (const hints of ['gateway', 'pusher']) {
    test(`?wait= holds the call until a record answers, with PUSHER_URL ${hints === 'pusher' ? 'set' : 'unset'}`, async (t) => {
      const service = await webService(t, () => slowly(1, 'waited for'))
      const site = await siteFor(t, hints)

      const answers = await Promise.all(times(5, () => site.api('/v1/fetch?wait=20', { url: service.url() })))

      for (const { status, json } of answers) assert.deepEqual([status, json.body], [200, 'waited for'])
      assert.equal(service.calls.length, 1)
    })
  }

  test('a wait that runs out is pending, and a timeout that has passed is a failure', async (t) => {
    const service = await webService(t, hang)
    const site = await siteFor(t)

    const waited = await site.api('/v1/fetch?wait=1', { url: service.url() })
    const late = await site.api('/v1/fetch', { url: service.url(), asked_at: waited.json.asked_at, timeout: 1 })

    assert.deepEqual([waited.status, waited.json.state], [202, 'pending'])
    assert.deepEqual([late.status, late.json.state, late.json.error], [200, 'failed', 'timeout'])
  })

  test('?publish=false only looks', async (t) => {
    const service = await webService(t)
    const site = await siteFor(t)

    const { status, json } = await site.api('/v1/fetch?publish=false', { url: service.url('/looked-for') })
    await site.api('/v1/fetch?wait=20', { url: service.url('/asked-for') })

    assert.deepEqual([status, json.state], [202, 'pending'])
    assert.deepEqual(service.calls.map(({ path }) => path), ['/asked-for'])
  })

  test('an array is answered in order, with 202 while any is pending, and bytes come as base64', async (t) => {
    const slow = gate()
    const replies = { '/text': 'Köln', '/bytes': Buffer.from([0xe9, 0x00, 0xff]), '/missing': { status: 404 }, '/slow': slow }
    const service = await webService(t, ({ path }) => replies[path])
    const site = await siteFor(t)
    const askedAt = Date.now()
    const requests = Object.keys(replies).map((path) => ({ url: service.url(path), asked_at: askedAt }))
    await site.api('/v1/fetch?wait=20', requests.slice(0, 3))

    const partial = await site.api('/v1/fetch', requests)
    slow.open('at last')
    const { status, json } = await site.api('/v1/fetch?wait=20', requests)

    assert.deepEqual([partial.status, ...partial.json.map(({ state }) => state)], [202, 'ready', 'ready', 'failed', 'pending'])
    assert.deepEqual([status, json[0].body, json[1].body_base64, json[2].status, json[3].body], [200, 'Köln', '6QD/', 404, 'at last'])
  })

  test('a malformed request gets 400 with a reason, and nothing of it is fetched', async (t) => {
    const service = await webService(t)
    const site = await siteFor(t)
    const good = { url: service.url('/refused') }
    const malformed = ['not JSON', { url: null }, { ...good, colour: 'red' }, { ...good, method: 'POST' }, [good, {}], times(101, () => good)]

    for (const body of malformed) {
      const { status, json } = await site.api('/v1/fetch', body)
      assert.deepEqual([status, typeof json.error, typeof json.message], [400, 'string', 'string'], JSON.stringify(body).slice(0, 80))
    }

    await site.api('/v1/fetch?wait=20', { url: service.url('/served') })
    assert.deepEqual(service.calls.map(({ path }) => path), ['/served'])
  })

  test('every /v1 route needs the secret', async (t) => {
    const service = await webService(t)
    const site = await siteFor(t)
    const bodies = { '/v1/fetch': { url: service.url() }, '/v1/forget': { url: service.url() }, '/v1/hint': { channel: 'page' } }

    for (const [path, body] of Object.entries(bodies)) {
      for (const secret of [null, 'wrong', site.secret.slice(0, -1)]) assert.equal((await site.api(path, body, { secret })).status, 401, path)
    }
    assert.equal(service.calls.length, 0)
  })

  test('/v1/forget drops a record, so that the next request fetches again', async (t) => {
    const service = await webService(t, (call) => `answer ${call.number}`)
    const site = await siteFor(t, 'pusher')
    const request = { url: service.url() }
    await site.fetch(request)

    const { status, json } = await site.api('/v1/forget', request)

    assert.deepEqual([status, json], [200, {}])
    assert.equal(await site.record(request), null)
    assert.equal((await site.fetch(request)).body, 'answer 2')
  })

  test('/v1/hint reaches a socket and a long poll', async (t) => {
    const site = await siteFor(t)
    const socket = await connect(t, site.gateways[0])
    await socket.subscribe('job-17')
    const held = fetch(`${site.url}/poll/${site.key}/job-17`)

    const { status, json } = await site.api('/v1/hint', { channel: 'job-17' })

    assert.deepEqual([status, json], [200, {}])
    assert.deepEqual(await socket.next('poll'), { event: 'poll', channel: 'job-17', data: '{}' })
    assert.equal((await (await held).json()).poll, true)
  })

  test('`sidefetch get` prints the body, and exits 1 on a failed record or a wrong secret', async (t) => {
    const service = await webService(t, ({ path }) => (path === '/rates' ? slowly(0.5, '{"rate":1.08}\n') : { status: 404 }))
    const site = await siteFor(t)

    const found = await site.cli(['get', service.url('/rates')])
    const missing = await site.cli(['get', service.url('/missing')])
    const refused = await site.cli(['get', service.url('/rates')], { SIDEFETCH_SECRET: 'not the right secret' })

    assert.deepEqual([found.code, found.stdout], [0, '{"rate":1.08}\n'])
    assert.deepEqual([missing.code, refused.code], [1, 1])
    assert.match(missing.stderr, /404/)
    assert.match(refused.stderr, /SIDEFETCH_SECRET/)
  })
})
