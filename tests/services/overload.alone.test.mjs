import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { pace, times, until } from '../support/wait.mjs'

describeInBothModes('overload and dead hosts', (deploy) => {
  test('at 1.5 times capacity, successes a second stay above 90% of capacity and the rest are shed', async (t) => {
    // One host gets four fifths of the window, and each call holds its place for 2 s.
    const [concurrency, callSeconds, loadSeconds, warmUpSeconds] = [100, 2, 18, 6]
    const capacity = (0.8 * concurrency) / callSeconds
    const service = await webService(t, () => slowly(callSeconds, 'ok'))
    const site = await deploy(t, { env: { SIDEFETCH_CONCURRENCY: concurrency } })
    const requests = times(1.5 * capacity * loadSeconds, (number) => ({ url: service.url(`/${number}`), timeout: 3, ttl: 300 }))

    const began = Date.now()
    await site.hinted(await pace(requests, loadSeconds, (request) => site.publish({ ...request, asked_at: Date.now() })))
    await until('the last calls to end', () => service.active === 0)

    const records = []
    for (const request of requests) records.push(await site.record(request))
    const measured = (record) => record?.fetched_at >= began + warmUpSeconds * 1000 && record.fetched_at < began + loadSeconds * 1000
    const rate = records.filter(measured).length / (loadSeconds - warmUpSeconds)
    assert.deepEqual(records.filter((record) => record?.state === 'failed'), [])
    assert.ok(rate > 0.9 * capacity, `${rate} successes a second, of ${capacity}`)
    assert.ok(records.includes(null), 'some requests were shed')
  })

  test('a dead host gets under 10% of 1,000 requests over 10 s, and is served again within 10 s of recovering', async (t) => {
    let dead = true
    const service = await webService(t, (call, response) => (dead ? void response.destroy() : 'ok'))
    const site = await deploy(t)
    const requests = times(1000, (number) => ({ url: service.url(`/${number}`) }))

    await site.hinted(await pace(requests, 10, (request) => site.publish(request)))

    assert.ok(service.calls.length < 100, `${service.calls.length} calls`)
    const spared = requests.findLast(({ url }) => service.callsTo(new URL(url).pathname).length === 0)
    assert.equal((await site.record(spared)).error, 'circuit_open')

    dead = false
    let number = 0
    await until('the host to be served', async () => (await site.fetch({ url: service.url(`/again/${number++}`) })).state === 'ready', 10)
  })

  test('one URL that always gives 500 does not cut off its host', async (t) => {
    const service = await webService(t, ({ path }) => (path === '/broken' ? { status: 500 } : 'ok'))
    const site = await deploy(t)

    // A failure is fresh for 5 s; a different header makes each of these a fetch of its own.
    for (let user = 0; user < 25; user++) {
      assert.equal((await site.fetch({ url: service.url('/broken'), headers: { 'x-user': `${user}` } })).error, 'http_status')
    }

    assert.equal((await site.fetch({ url: service.url('/fine') })).state, 'ready')
  })

  test('many 404s do not cut off their host', async (t) => {
    const service = await webService(t, ({ path }) => (path === '/fine' ? 'ok' : { status: 404 }))
    const site = await deploy(t)

    await site.hinted(await site.publish(times(100, (number) => ({ url: service.url(`/${number}`) }))))

    assert.equal((await site.fetch({ url: service.url('/fine') })).state, 'ready')
    assert.equal(service.calls.length, 101)
  })
})
