// Retakes the pictures in docs/images from the built binary: bin/test tests/browser/screenshots.mjs
// The pages use the Inter font where it is installed (Debian: fonts-inter).
// Shrink them before committing: pngquant --force --strip --quality 80-98 --ext .png docs/images/*.png
import { after, before, test } from 'node:test'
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
