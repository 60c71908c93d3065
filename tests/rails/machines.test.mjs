// Apps that each run their own daemon: through a deploy on one volume, and side by side on one Redis.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { launchBrowser } from '../support/browser.mjs'
import { scratchDir } from '../support/processes.mjs'
import { redis } from '../support/redis.mjs'
import { gate, slowly, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { smallApp, smallAppDir } from './small-app.mjs'
import { visitor } from './support.mjs'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

test('a deploy whose containers overlap on one volume keeps its answers, and fills the pages that waited', async (t) => {
  const [volume, service] = [scratchDir('volume'), await webService(t, ({ path }) => slowly(0.1, path))]
  const old = await smallApp(t, {}, smallAppDir(volume))
  await old.answer(service.url('/kept'))

  const next = await smallApp(t, { SIDEFETCH_READ_TIMEOUT: undefined }, smallAppDir(volume))
  await next.until('its daemon waits for the file', () => /wait/i.test(next.log))
  const page = await visitor(t, browser)
  assert.match(await (await page.goto(next.hole(service.url('/meanwhile')))).text(), /Loading…/)
  assert.equal(await old.answer(service.url('/still')), '/still')

  await old.kill('SIGTERM')
  await page.getByText('/meanwhile').waitFor()
  assert.equal(await next.answer(service.url('/kept')), '/kept')
  assert.equal(service.callsTo('/kept').length, 1)
})

test('a container that is stopped before its turn leaves no daemon behind', async (t) => {
  const volume = scratchDir('volume')
  const old = await smallApp(t, {}, smallAppDir(volume))
  await old.until('its daemon has started', () => old.log.includes('started'))
  const next = await smallApp(t, {}, smallAppDir(volume))
  await next.until('its daemon waits for the file', () => /wait/i.test(next.log))
  next.signal('SIGKILL')
  // The daemon has the same output, which stays open until it has ended too.
  await until('all its processes have ended', () => !next.running)
})

test('with SIDEFETCH_REDIS_URL, a page from one machine is hinted and filled by another, for one call', async (t) => {
  const [server, answer] = [await redis(), gate()]
  t.after(() => server.stop())
  const service = await webService(t, () => answer)
  const [one, other] = await Promise.all([1, 2].map(() => smallApp(t, { SIDEFETCH_REDIS_URL: server.url })))
  await Promise.all([one, other].map((app) => app.until('its daemon has started', () => app.log.includes('started'))))
  const page = await visitor(t, browser)
  await page.route('**/hole?*', async (route) => route.fulfill({ response: await route.fetch({ url: one.hole(service.url('/')) }) }))
  await page.goto(other.hole(service.url('/')))
  await until('the call', () => service.calls.length)
  answer.open('shared')

  await page.getByText('shared').waitFor()
  assert.equal(service.calls.length, 1)
  assert.doesNotMatch(one.log + other.log, /Set SIDEFETCH_REDIS_URL/)
})
