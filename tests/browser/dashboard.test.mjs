// The dashboard in Chromium, on a real fleet.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { launchBrowser, openPage } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { figure, rows } from './dashboard-page.mjs'

const CANARY = 'canary-7c1e9b'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

test('the dashboard shows the whole fleet, each host and its failures, and no secret', async (t) => {
  const site = await deployment(t, { workers: 2, gateways: 1 })
  const healthy = await webService(t, () => slowly(0.1, 'ok'))
  const limited = await webService(t, () => ({ status: 429, headers: { 'retry-after': '60' } }), { host: '127.0.0.2' })
  const dead = await webService(t, undefined, { host: '127.0.0.3' })
  dead.stop()

  const page = await openPage(t, browser, { httpCredentials: { username: 'anyone', password: site.secret } })
  const bodies = []
  page.on('response', (response) => response.text().then((body) => bodies.push(body), () => {}))
  await page.goto(`${site.url}/dashboard`)
  const hostRow = async (service) => (await rows(page, 'hosts')).find((row) => row.Host === service.authority)
  const requests = (service, count, path = (index) => index) =>
    times(count, (index) => ({ url: service.url(`/${path(index)}?key=${CANARY}`), headers: { authorization: CANARY }, timeout: 5 }))

  await t.test('every process reports', async () => {
    const states = async () => (await rows(page, 'processes')).map((row) => `${row.Role} ${row.State}`).join()
    await until('three ready processes', async () => (await states()) === 'worker Ready,worker Ready,gateway Ready')
    await until('an empty backlog', async () => (await figure(page, 'backlog')) === '0')
  })

  await t.test('calls made and saved are summed over the workers, with latency drawn', async () => {
    await site.hinted(await site.publish(requests(healthy, 40, (index) => index % 10)))
    await until('30 calls saved', async () => (await figure(page, 'saved')) === '30')
    const row = await until('10 calls', async () => (await hostRow(healthy)).Calls === '10' && hostRow(healthy))
    assert.deepEqual([row.State, row.Errors], ['OK', '0%'])
    assert.match(row['Mean latency'], /^(\d{3} ms|[\d.]+ s)$/)
    assert.ok(await page.locator('#hosts .line').first().getAttribute('d'))
  })

  await t.test('a dead host shows its breaker, and a rate-limited one its pause', async () => {
    await site.publish([...requests(dead, 60), ...requests(limited, 2)])
    await until('an open breaker', async () => (await hostRow(dead)).State.includes('Breaker open'))
    await until('a pause', async () => /Paused for \d+ s/.test((await hostRow(limited)).State))
    await until('only errors', async () => (await hostRow(dead)).Errors === '100%')
    assert.equal((await rows(page, 'hosts')).at(-1).Host, healthy.authority)
  })

  await t.test('failures are listed without query strings or headers', async () => {
    await until('a failure', async () => (await rows(page, 'failures')).some((row) => row.URL.includes(dead.authority)))
    assert.ok(bodies.some((body) => body.includes(dead.authority)))
    for (const text of [await page.content(), ...bodies]) assert.ok(!text.includes(CANARY) && !text.includes(site.secret))
  })

  await t.test('a browser socket is counted', async () => {
    await page.addScriptTag({ url: '/sidefetch.js' })
    await page.evaluate(() => window.Sidefetch.watch({ channel: 'cache-page', poll: () => true }))
    await until('one socket', async () => (await figure(page, 'sockets')) === '1')
  })

  await t.test('with no workers the backlog shows', async () => {
    await Promise.all(site.workers.map((worker) => worker.kill()))
    await site.publish(requests(healthy, 25))
    await until('a backlog', async () => Number(await figure(page, 'backlog')) >= 25)
  })

  await t.test('it says when the gateway is gone, and recovers by itself', async () => {
    const [gateway] = site.gateways
    await gateway.kill()
    await page.getByText('Disconnected').waitFor()
    await site.start('gateway', { port: gateway.port })
    await page.waitForSelector('[data-link=live]')
    assert.deepEqual(page.problems, [])
  })
})

test('the dashboard needs the secret, which may be typed into the address', async (t) => {
  const site = await deployment(t, { embedded: true })
  const stranger = await openPage(t, browser, { httpCredentials: { username: 'anyone', password: 'not-the-secret' } })
  for (const path of ['/dashboard', '/dashboard/data']) assert.equal((await stranger.request.get(site.url + path)).status(), 401)

  const page = await openPage(t, browser)
  await page.goto(`${site.url.replace('//', `//operator:${site.secret}@`)}/dashboard`)
  await until('serve reports', async () => (await rows(page, 'processes'))[0].Role === 'serve')
})
