// The example app in Chromium: two forked Puma workers, RabbitMQ, memcached, a worker and a gateway.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { blockLongPolls, blockWebSockets, launchBrowser } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { run, scratchDir } from '../support/processes.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { exampleApp, exampleDir, rubyEnv, sampleServices, tokensIn, visitor } from './support.mjs'

test('the example app', async (t) => {
  const services = await sampleServices(t)
  const config = fs.readFileSync(`${exampleDir}/sidefetch.toml`, 'utf8').replaceAll('http://127.0.0.1:4100', services.url)
  const site = await deployment(t, { gateways: 1, config, env: { CARRIER_ID: 'example-shop', CARRIER_SECRET: 'example-password' } })
  const { AMQP_URL, MEMCACHE_SERVERS, SIDEFETCH_NAMESPACE } = site.env
  // With so long a fallback, only hints can fill a page in time. The read timeout allows for a busy machine.
  const patient = { SIDEFETCH_POLL_FALLBACK: '10m', SIDEFETCH_TIMEOUT: '12m', SIDEFETCH_READ_TIMEOUT: '5s' }
  const app = await exampleApp(t, { AMQP_URL, MEMCACHE_SERVERS, SIDEFETCH_NAMESPACE, SIDEFETCH_URL: site.url, SERVICES_URL: services.url, ...patient })
  await app.until('two workers have booted', () => app.log.match(/Worker \d .* booted/g)?.length === 2)
  const browser = await launchBrowser()
  t.after(() => browser.close())

  /** A test whose `open(path)` gives a new visitor. None of them may meet a script error, a dialog or a CSP violation. */
  function job(name, body) {
    return t.test(name, async (t) => {
      const pages = []
      await body(async (path, prepare) => {
        const page = await visitor(t, browser)
        pages.push(page)
        await prepare?.(page)
        page.html = await (await page.goto(app.url + path)).text()
        return page
      }, t)
      assert.deepEqual(pages.flatMap((page) => page.problems), [])
    })
  }

  async function signIn(page, name) {
    await page.getByRole('button', { name: `Sign in as ${name}` }).click()
    await page.getByRole('heading', { name: `Orders of ${name}` }).waitFor()
  }

  const withClock = (page) => page.clock.install()
  const holdPolls = (page, held) => page.route('**/sidefetch', (route) => held.then(() => route.continue()))

  // The services are frozen meanwhile, so a page that waited for one would never come.
  function beforeAnyAnswer(action) {
    services.signal('SIGSTOP')
    return action().finally(() => services.signal('SIGCONT'))
  }

  // Runs every timer that the page could have left, then makes a request that any poll would have preceded.
  async function assertNoMorePolls(page) {
    const count = page.polls.length
    await page.clock.fastForward('30:00')
    await page.evaluate(() => fetch('/application.css').then((response) => response.text()))
    assert.equal(page.polls.length, count)
  }

  await job('shows the cheapest of three POSTed quotes, one behind OAuth and one in ISO-8859-1 XML', async (open) => {
    const page = await open('/quotes')
    await page.filled()
    assert.equal(await page.textContent('#cheapest'), 'Kölner Päckchen is cheapest for 2 kg.')
    assert.deepEqual(await page.locator('td').allTextContents(), ['Swift Parcel', '€9.00', 'Secure Freight', '€13.00', 'Kölner Päckchen', '€8.00'])
    await page.getByLabel('Kilograms').fill('20')
    await page.getByRole('button').click()
    await page.getByText('Secure Freight is cheapest for 20 kg.').waitFor()
    assert.equal(await services.calls('/quote'), 6)
  })

  const prices = (page) => page.locator('#quotes td:last-child').allTextContents()

  await job('calls no carrier cheapest when another fails or answers nonsense', async (open) => {
    const [failed, odd] = [await open('/quotes?kilograms=3'), await open('/quotes?kilograms=4')]
    await Promise.all([failed.filled(), odd.filled()])
    assert.deepEqual([await prices(failed), await prices(odd)], [['€11.50', '€13.50', 'No quote'], ['No quote', '€14.00', 'No quote']])
    assert.match(await failed.textContent('#cheapest'), /^Swift Parcel has the best price that we got .* no quote from Kölner Päckchen, which may be cheaper/)
    assert.match(await odd.textContent('#cheapest'), /^Secure Freight .* no quote from Swift Parcel and Kölner Päckchen/)
  })

  await job('shows the other quotes while a carrier hangs, and gives up on it at its timeout', async (open) => {
    const page = await open('/quotes?kilograms=5')
    await page.waitForFunction(() => document.querySelector('#quotes').textContent.match(/€/g)?.length === 2)
    assert.deepEqual(await prices(page), ['€16.50', '€14.50', 'Asking…'])
    assert.match(await page.textContent('#cheapest'), /^Secure Freight .* no quote from Kölner Päckchen/)
    assert.equal(page.polls.at(-1).postDataJSON().reason, 'timeout')
  })

  await job("shows two users a list and its details, and never each other's", async (open) => {
    const [alice, bob] = [await open('/orders'), await open('/orders')]
    await Promise.all([signIn(alice, 'Alice'), signIn(bob, 'Bob')])
    await Promise.all([alice.filled(), bob.filled()])
    const items = (page) => page.locator('#orders td:first-child').allTextContents()
    assert.deepEqual(await items(alice), ['Teapot', 'Green tea', 'Two cups'])
    assert.deepEqual(await items(bob), ['Bicycle bell', 'Inner tube'])
    assert.equal(await services.calls('/orders'), 7)

    const [token] = alice.polls[0].postDataJSON().tokens
    const poll = (page, sent) => page.request.post(`${app.url}/sidefetch`, { data: { tokens: [sent] } })
    const own = await poll(alice, token)
    assert.match(await own.text(), /Teapot/)
    assert.equal(own.headers()['set-cookie'], undefined)
    const tampered = token.slice(0, 50) + (token[50] === 'A' ? 'B' : 'A') + token.slice(51)
    for (const refused of [await poll(bob, token), await poll(alice, tampered)]) {
      assert.deepEqual([refused.status(), await refused.json()], [403, { fragments: [{ state: 'refused' }] }])
    }
  })

  await job('names the orders whose calls failed, and says so when the list did', async (open) => {
    const [carol, dave] = [await open('/orders'), await open('/orders')]
    await Promise.all([signIn(carol, 'Carol'), signIn(dave, 'Dave')])
    for (const reload of [false, true]) {
      if (reload) assert.deepEqual([(await carol.reload()).status(), (await dave.reload()).status()], [200, 200])
      await Promise.all([carol.filled(), dave.filled()])
      assert.deepEqual(await carol.locator('#orders td').allTextContents(), ['Notebook', 'Shipped', 'Order 6', 'Could not be loaded', 'Order 7', 'Could not be loaded', 'Fountain pen', 'Shipped'])
      assert.match(await dave.textContent('.failed'), /Your orders could not be loaded/)
    }
  })

  const withoutTurbo = (page) => page.addInitScript(() => addEventListener('turbo:load', () => (window.Turbo.session.drive = false)))

  for (const [way, prepare] of [['with Turbo'], ['without Turbo', withoutTurbo]]) {
    await job(`shows no orders on Back after sign-out, ${way}`, async (open) => {
      const page = await open('/orders', prepare)
      await signIn(page, 'Alice')
      await page.getByText('Teapot').waitFor()
      await page.getByRole('button', { name: 'Sign out' }).click()
      await page.getByRole('heading', { name: 'Slow services, fast pages' }).waitFor()
      await page.goBack()
      await page.getByRole('heading', { name: 'Sign in' }).waitFor()
      assert.doesNotMatch(await page.content(), /Teapot/)
    })
  }

  await job('asks again for a sign-in whose form was out of date', async (open) => {
    const page = await open('/orders')
    await page.context().clearCookies()
    await page.getByRole('button', { name: 'Sign in as Bob' }).click()
    assert.match(await page.getByRole('alert').textContent(), /out of date/)
    await signIn(page, 'Bob')
  })

  await job('previews URLs that a user types, and keeps markup as text', async (open, t) => {
    const internal = await webService(t)
    const page = await open('/previews', withClock)
    const headings = new Set()
    async function preview(url, text) {
      await page.getByLabel('URL').fill(url)
      await page.getByRole('button').click()
      await page.locator('#preview .card', { hasText: text }).waitFor()
      headings.add(await page.textContent('#preview h2'))
      return page.locator('#preview .card').getAttribute('data-error')
    }
    await preview(`${services.url}/articles/tea`, 'How to brew green tea')
    await preview(`${services.url}/articles/markup`, '<script>alert(1)</script>')
    assert.equal(await preview('<script>alert(3)</script>', 'no preview of <script>alert(3)</script>'), 'invalid_request')
    assert.equal(await preview(internal.url(), internal.url()), 'blocked')
    assert.equal(await preview(`${services.url}/articles/missing`, 'missing'), 'http_status')
    assert.equal(await preview(`${services.url}/articles/locked`, 'not open to the public'), 'http_status')
    await preview(`${services.url}/articles/photo`, 'not a web page')
    assert.equal(headings.size, 7, 'each outcome reads differently')
    await assertNoMorePolls(page)
    assert.equal(page.url(), `${app.url}/previews`, 'only the Turbo frame navigated')
    assert.equal(await page.locator('main script, main img').count(), 0)
    assert.deepEqual([internal.calls.length, await services.calls('/missing')], [0, 1])
  })

  await job('fills a hole in a cached fragment for anonymous visitors, with no cookie', async (open) => {
    // Each Puma worker has its own cache, so of three visitors at least two share a fragment.
    const pages = []
    while (pages.length < 2 || new Set(pages.map((page) => tokensIn(page.html)[0])).size === pages.length) {
      assert.ok(pages.length < 3, 'the fragment is cached')
      const page = await open('/rates')
      pages.push(page)
      assert.equal(await page.textContent('#rate'), '1 EUR = 1.08 USD')
      assert.deepEqual(await page.context().cookies(), [])
    }
    assert.equal(await services.calls('/rates'), 1)
  })

  await job('answers a JavaScript client from a JSON endpoint, though the answer is no-store', async (open) => {
    const page = await open('/weather')
    const statuses = []
    page.on('response', (response) => response.url().includes('/forecast') && statuses.push(response.status()))
    await page.getByRole('button').click()
    await page.getByText(/^Köln: \d+ °C$/).waitFor()
    assert.deepEqual([statuses, await services.calls('/forecast')], [[202, 200], 1])
  })

  async function askForecast(page, city) {
    await page.getByLabel('City').fill(city)
    await page.getByRole('button').click()
  }

  await job('goes on asking for a forecast after Back', async (open) => {
    const page = await open('/weather')
    await beforeAnyAnswer(async () => {
      await Promise.all([page.waitForResponse(/forecast/), askForecast(page, 'Bonn')])
      await page.getByRole('link', { name: 'Sidefetch' }).click()
      await page.getByRole('heading', { name: 'Slow services, fast pages' }).waitFor()
    })
    await page.goBack()
    await page.getByText(/^Bonn: \d+ °C$/).waitFor()
  })

  await job('says that the network is cut, and gets the forecast once it is not', async (open) => {
    const page = await open('/weather')
    await page.route('**/forecast?*', (route) => route.abort())
    await askForecast(page, 'Ulm')
    await page.getByText('There is no connection').waitFor()
    await page.unrouteAll()
    await page.getByText(/^Ulm: \d+ °C$/).waitFor()

    await beforeAnyAnswer(async () => {
      await Promise.all([page.waitForResponse(/forecast/), askForecast(page, 'Kiel')])
      await page.context().setOffline(true)
      await page.getByText('There is no connection').waitFor()
    })
    await page.context().setOffline(false)
    await page.getByText(/^Kiel: \d+ °C$/).waitFor()
  })

  await job('fits a narrow phone', async (open) => {
    const page = await open('/', (page) => page.setViewportSize({ width: 320, height: 640 }))
    for (const path of ['/', '/quotes', '/orders', `/previews?url=${'x'.repeat(200)}`, '/rates', '/weather']) {
      await page.goto(app.url + path)
      await page.filled()
      assert.equal(await page.locator('html').evaluate((html) => html.scrollWidth), 320, path)
    }
  })

  await job('returns at once, fills in with at most three polls, and is complete on reload', async (open) => {
    const page = await beforeAnyAnswer(() => open('/speeds?id=timed', withClock))
    assert.equal(tokensIn(page.html).length, 3)
    await page.filled()
    assert.deepEqual(await page.locator('.card').allTextContents(), ['Answered in 0.01 s', 'Answered in 1 s', 'Answered in 2 s'])
    await assertNoMorePolls(page)
    const polls = page.polls.length
    assert.ok(polls <= 3, `${polls} polls`)

    const reload = await page.reload()
    assert.deepEqual([tokensIn(await reload.text()), await page.locator('.card').count()], [[], 3])
    await assertNoMorePolls(page)
    assert.deepEqual([page.polls.length, await services.calls('id=timed')], [polls, 3])
  })

  await job('fills a hole that arrives inside another, on the same socket', async (open) => {
    const sockets = []
    const page = await open('/nested', (page) => page.on('websocket', (socket) => sockets.push(socket)))
    assert.equal(await page.textContent('.card .card'), 'Answered in 1 s')
    assert.deepEqual([sockets.length, await services.calls('id=outer'), await services.calls('id=inner')], [1, 1, 1])
  })

  await job('fetches a no-store answer once for a page', async (open) => {
    const page = await open('/speeds?id=unstored&cache=no-store', withClock)
    await page.filled()
    await assertNoMorePolls(page)
    assert.deepEqual([await page.locator('.card').count(), await services.calls('id=unstored')], [3, 3])
  })

  await job('stops polling when Turbo leaves a page, and goes on after Back', async (open) => {
    const held = gate()
    const page = await open('/speeds?id=turbo', (page) => holdPolls(page, held))
    await page.evaluate(() => (window.samePage = true))
    await page.getByRole('link', { name: 'Weather' }).click()
    await page.getByRole('heading', { name: 'A JSON endpoint' }).waitFor()
    held.open()
    await until('the slowest answer', () => site.record({ url: `${services.url}/slow?cache=&id=turbo&seconds=2` }))
    assert.ok(page.polls.length <= 1)
    await page.goBack()
    await page.getByText('Answered in 2 s').waitFor()
    assert.ok(await page.evaluate(() => window.samePage))
  })

  await job('fills in by the fallback poll when no hint can arrive', async (open) => {
    const page = await open('/compare/sidefetch?id=deaf', (page) => Promise.all([withClock(page), blockWebSockets(page), blockLongPolls(page)]))
    await until('the answer', () => site.record({ url: `${services.url}/slow?id=deaf&seconds=1` }))
    await page.clock.fastForward('10:01')
    await page.getByText('Answered in 1 s').waitFor()
    assert.deepEqual(page.polls.map((poll) => poll.postDataJSON().reason), ['fallback'])
  })

  await job('says so, and stops, when the visitor has lost the session', async (open) => {
    const page = await open('/', withClock)
    await beforeAnyAnswer(async () => {
      await page.goto(`${app.url}/speeds?id=lost`)
      await page.context().clearCookies()
    })
    await page.filled()
    assert.match(await page.textContent('main'), /Reload the page to see this/)
    await assertNoMorePolls(page)
  })
})

test('the example says how to get Turbo, and does not start without it', async () => {
  const copy = `${scratchDir('example')}/examples/rails`
  fs.cpSync(exampleDir, copy, { recursive: true })
  const { code, log } = await run(['ruby', `${copy}/bin/start`], { env: rubyEnv() })
  assert.deepEqual([code, log.match(/npm ci/)?.[0]], [1, 'npm ci'])
  assert.match(fs.readFileSync(`${exampleDir}/README.md`, 'utf8'), /^npm ci/m)
})
