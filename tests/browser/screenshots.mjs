// Retakes the pictures in docs/images from the built binary: bin/test tests/browser/screenshots.mjs
// The pages use the Inter font where it is installed (Debian: fonts-inter).
// Shrink them before committing: pngquant --force --strip --quality 80-98 --ext .png docs/images/*.png
import { after, before, test } from 'node:test'
import { PASSWORD, appFrom, hosting, owner, sqliteDatabase } from '../accounts/support.mjs'
import { launch } from '../support/binary.mjs'
import { launchBrowser, openPage } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { root } from '../support/processes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { pace, times } from '../support/wait.mjs'

const LOAD_SECONDS = 50
const viewport = { width: 1280, height: 720 }

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

const save = (page, name) => page.screenshot({ path: `${root}/docs/images/${name}.png`, fullPage: true, animations: 'disabled' })

test('demo.png', async (t) => {
  const demo = await launch(['demo'])
  t.after(() => demo.kill())
  await demo.ready()
  const page = await openPage(t, browser, { viewport })
  await page.goto(demo.url)
  await page.waitForSelector('[data-run=done]')
  await save(page, 'demo')
})

test('dashboard.png', async (t) => {
  const site = await deployment(t, { workers: 2, gateways: 1 })
  const began = Date.now()
  const seconds = () => (Date.now() - began) / 1000
  const wave = (period) => 1 + 0.5 * Math.sin(seconds() / period)
  const services = {
    rates: () => slowly(0.12 * wave(2), 'ok'),
    quotes: () => slowly(0.9 * wave(5), 'ok'),
    geocode: () => slowly(0.2 * wave(3), seconds() < 44 ? 'ok' : { status: 429, headers: { 'retry-after': '45' } }),
    accounts: () => slowly(0.3, seconds() < 28 ? 'ok' : { status: 503 }),
  }
  const urls = []
  for (const [name, handler] of Object.entries(services)) {
    urls.push((await webService(t, handler, { host: `127.0.0.${urls.length + 1}` })).url(`/v1/${name}`))
  }

  const page = await openPage(t, browser, { viewport, httpCredentials: { username: 'operator', password: site.secret } })
  await page.goto(`${site.url}/dashboard`)
  await page.addScriptTag({ url: '/sidefetch.js' })
  await page.evaluate(() => window.Sidefetch.watch({ channel: 'cache-page', poll: () => true }))
  const burst = (step) => times(Math.round(6 * wave(4)), (index) => ({ url: `${urls[step % urls.length]}?id=${step}-${index % 2}` }))
  await pace(times(LOAD_SECONDS * 16, (step) => step), LOAD_SECONDS, (step) => site.publish(burst(step)))
  await save(page, 'dashboard')
})

test('account.png', async (t) => {
  const site = await hosting(t, sqliteDatabase(), { embedded: true, env: { SIDEFETCH_URL: 'http://sidefetch.example.com' } })
  await owner(site)
  const { appId } = appFrom(await site.admin('create', 'Tea shop', '--owner', 'ada@example.com'))
  // A made-up month: growth, with quiet weekends.
  const days = times(30, (ago) => {
    const day = new Date(Date.now() - ago * 86_400_000)
    const requests = (46_000 - 700 * ago) * (day.getUTCDay() % 6 ? 1 : 0.62) * (1 + 0.06 * Math.sin(ago * 2.3))
    const counts = [1, 0.22 + 0.03 * Math.cos(ago), 0.01, 0.17, ago === 3 ? 0.004 : 0].map((share) => Math.round(requests * share))
    return `(${appId}, '${day.toISOString().slice(0, 10)}', ${counts})`
  })
  await site.database.sql(`INSERT INTO sidefetch_daily_usage VALUES ${days}`)

  const page = await openPage(t, browser, { viewport: { width: 960, height: 720 } })
  await page.route('**/assets/account.*', (route) => route.fulfill({ path: root + new URL(route.request().url()).pathname }))
  await page.goto(`${site.url}/account`)
  await page.getByLabel('Email').fill('ada@example.com')
  await page.getByLabel('Password').fill(PASSWORD)
  await page.getByRole('button').click()
  await page.getByRole('link', { name: 'Tea shop' }).click()
  await page.getByText(/^[\d,]+,\d+ a day$/).waitFor()
  await page.locator('section:nth-of-type(n + 3)').evaluateAll((forms) => forms.forEach((form) => form.remove()))
  await page.mouse.move(0, 0)
  await save(page, 'account')
})
