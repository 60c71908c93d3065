// Holes that must fill although the page, the session or the daemon was disturbed. The example app, in Chromium.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import http from 'node:http'
import { test } from 'node:test'
import { blockWebSockets, launchBrowser } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { scratchDir } from '../support/processes.mjs'
import { gate, hang, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { exampleApp, tokensIn, visitor } from './support.mjs'

const ANSWER = { json: { seconds: 1 } }
/** How old a page is made to be when it is rendered, of the 60 s that its requests last. */
const HEAD_START_MS = 52_000
const filled = (page) => page.getByText('Answered in 1 s').waitFor()
const subscribed = (page) =>
  new Promise((resolve) => page.on('websocket', (socket) => socket.on('framereceived', ({ payload }) => /subscription_succeeded/.test(payload) && resolve())))

test('a waiting page', async (t) => {
  // A call for `?id=NAME` is answered by `answers[NAME](n)`, where this is the nth such call.
  const answers = {}
  const idOf = ({ url }) => new URLSearchParams(url.split('?')[1]).get('id')
  const calls = (id) => service.calls.filter((call) => idOf(call) === id)
  const service = await webService(t, (call) => answers[idOf(call)](calls(idOf(call)).length))
  const firstHangs = (number) => (number === 1 ? hang() : ANSWER)

  // Moves the gem's clock by the milliseconds in a file, so that no test has to wait for a minute.
  const directory = scratchDir('clock')
  const skip = (ms) => fs.writeFileSync(`${directory}/skipped`, String(ms))
  skip(0)
  fs.writeFileSync(
    `${directory}/clock.rb`,
    `Process.singleton_class.prepend(Module.new do
       def clock_gettime(*how) = how == [Process::CLOCK_REALTIME, :millisecond] ? super + File.read("${directory}/skipped").to_i : super
     end)`,
  )

  // With so long a fallback, no page fills merely by waiting.
  const settings = { SERVICES_URL: service.origin, SIDEFETCH_POLL_FALLBACK: '10m', SIDEFETCH_READ_TIMEOUT: '5s', WEB_CONCURRENCY: 0, SECRET_KEY_BASE: 'shared', RUBYOPT: `-r${directory}/clock.rb` }
  async function machine({ relayed }) {
    const site = await deployment(t, { embedded: true, hints: 'gateway' })
    const app = await exampleApp(t, { ...settings, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret, ...(!relayed && { SIDEFETCH_PUBLIC_URL: site.url }) })
    return { site, app }
  }
  const [main, other] = await Promise.all([machine({ relayed: true }), machine({ relayed: false })])
  const { site, app } = main
  const browser = await launchBrowser()
  t.after(() => browser.close())
  const pageUrl = (id, { url } = app) => `${url}/compare/sidefetch?id=${id}`

  await t.test('asks again on Back after more than a minute, with Turbo and without', async (t) => {
    const ways = {
      turbo: (page) => page.getByRole('link', { name: 'Weather' }).click(),
      plain: (page) => page.goto(`${app.url}/weather`),
    }
    const left = []
    for (const [id, leave] of Object.entries(ways)) {
      const first = gate()
      answers[id] = (number) => (number === 1 ? first : ANSWER)
      const page = await visitor(t, browser)
      skip(-HEAD_START_MS)
      const [token] = tokensIn(await (await page.goto(pageUrl(id)).finally(() => skip(0))).text())
      left.push({ id, page, token, at: Date.now() - HEAD_START_MS })
      await leave(page)
      await page.getByRole('heading', { name: 'A JSON endpoint' }).waitFor()

      // The answer comes and goes while the page is away.
      const request = { url: service.url(`/slow?id=${id}&seconds=1`) }
      first.open(ANSWER)
      await until('the first answer', () => site.record(request))
      await site.api('/v1/forget', request)
    }
    for (const { id, page, token, at } of left) {
      await until('the timeout has passed', () => Date.now() - at > 61_000)
      await page.goBack()
      await filled(page)
      const { tokens, reason } = page.polls[0].postDataJSON()
      assert.deepEqual([tokens, reason, calls(id).length], [[token], 'start', 2])
    }
  })

  await t.test('fills in each of two tabs that are opened at once on a first visit', async (t) => {
    const answer = gate()
    answers.tabs = () => answer
    const first = await visitor(t, browser)
    const tabs = [first, await first.context().newPage()]
    // Neither tab is answered until both have asked, so neither sends the other's cookies.
    const both = gate()
    let asked = 0
    const front = await webService(t, async ({ url, method, headers, body }, response) => {
      if (url.startsWith('/compare')) await (++asked === 2 ? both.open() : both)
      http.request(app.url + url, { method, headers }, (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers))).on('error', () => response.destroy()).end(body)
    })
    const responses = await Promise.all(tabs.map((tab, number) => tab.goto(`${front.origin}/compare/sidefetch?id=tabs&tab=${number}`)))
    for (const response of responses) assert.match(await response.headerValue('set-cookie'), /_shop_session/)
    answer.open(ANSWER)
    await Promise.all(tabs.map(filled))
  })

  await t.test('fills after a sign-in from another tab', async (t) => {
    const answer = gate()
    answers.signin = () => answer
    answers.null = () => ({ json: [] })
    const page = await visitor(t, browser)
    await page.goto(pageUrl('signin'))
    const tab = await page.context().newPage()
    await tab.goto(`${app.url}/orders`)
    await tab.getByRole('button', { name: 'Sign in as Alice' }).click()
    await tab.getByRole('heading', { name: 'Orders of Alice' }).waitFor()
    answer.open(ANSWER)
    await filled(page)
  })

  await t.test('fills when its polls land on a machine with a daemon of its own, which logs what to set', async (t) => {
    const first = gate()
    answers.moved = (number) => (number === 1 ? first : ANSWER)
    const page = await visitor(t, browser)
    await page.route('**/sidefetch', async (route) => route.fulfill({ response: await route.fetch({ url: `${other.app.url}/sidefetch` }) }))
    await page.goto(pageUrl('moved'))
    first.open(ANSWER)
    await filled(page)
    assert.equal(calls('moved').length, 2)
    await until('the advice', () => other.app.log.includes('SIDEFETCH_REDIS_URL'))
    assert.equal(other.app.log.match(/SIDEFETCH_REDIS_URL/g).length, 1)
    assert.doesNotMatch(app.log, /SIDEFETCH_REDIS_URL/)
  })

  // The time is printed. The delays that bound it are in tests/browser/script-timing.test.mjs.
  async function restart(t, { site }, page, whileDown) {
    const daemon = site.gateways.at(-1)
    await daemon.kill()
    const stoppedAt = Date.now()
    await whileDown?.()
    await until('3 s without a daemon', () => Date.now() - stoppedAt >= 3000)
    await site.start('serve', { port: daemon.port })
    const backAt = Date.now()
    await filled(page)
    t.diagnostic(`filled ${Date.now() - backAt} ms after the daemon's return`)
  }

  const bySocket = (page, url) => Promise.all([subscribed(page), page.goto(url)])
  const byLongPoll = (page, url) => blockWebSockets(page).then(() => Promise.all([page.waitForRequest(/\/poll\//), page.goto(url)]))

  const ways = [['a relayed socket', bySocket, main], ['relayed long polls', byLongPoll, main], ['long polls to the gateway', byLongPoll, other]]
  for (const [way, open, machine] of ways) {
    await t.test(`fills after the daemon restarts and forgets its call, over ${way}`, async (t) => {
      const id = way.replaceAll(' ', '-')
      answers[id] = firstHangs
      const page = await visitor(t, browser)
      await open(page, pageUrl(id, machine.app))
      await until('the first call', () => calls(id).length)
      await restart(t, machine, page)
      assert.equal(calls(id).length, 2)
    })
  }

  await t.test('fills if it was loaded while the daemon was away', async (t) => {
    answers.away = () => ANSWER
    const page = await visitor(t, browser)
    await restart(t, main, page, () => page.goto(pageUrl('away')))
    assert.equal(calls('away').length, 1)
  })
})
