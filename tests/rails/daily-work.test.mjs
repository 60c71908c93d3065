// What a developer sees in Chromium, in development and in system tests. Neither has a daemon here.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { launchBrowser } from '../support/browser.mjs'
import { until } from '../support/wait.mjs'
import { exampleApp, sampleServices, tokensIn, visitor } from './support.mjs'

test('in inline mode and in development', async (t) => {
  const services = await sampleServices(t)
  const app = await exampleApp(t, { RAILS_ENV: 'development', SIDEFETCH_TRANSPORT: 'inline', SERVICES_URL: services.url, WEB_CONCURRENCY: 0 })
  const browser = await launchBrowser()
  t.after(() => browser.close())
  const page = await visitor(t, browser)
  const sockets = []
  page.on('websocket', (socket) => sockets.push(socket))

  await t.test('a page comes complete, and a hole in a cached fragment fills with no socket', async () => {
    assert.deepEqual(tokensIn(await (await page.goto(`${app.url}/nested`)).text()), [])
    assert.equal(await page.textContent('.card .card'), 'Answered in 1 s')
    await page.goto(`${app.url}/rates`)
    assert.equal(await page.textContent('#rate'), '1 EUR = 1.08 USD')
    assert.deepEqual([sockets, page.problems], [[], []])
  })

  await t.test('a failed hole shows its cause, which is in the log too', async () => {
    await page.goto(`${app.url}/previews?url=${services.url}/articles/missing`)
    const cause = `GET ${new URL(services.url).host}/articles/missing (http_status: The service answered 404)`
    assert.equal(await page.textContent('.sidefetch-cause'), cause)
    await until('the line in the log', () => app.log.includes(`Sidefetch failure ${cause}`))
  })

  await t.test('a refused hole shows its cause', async () => {
    await page.locator('main').evaluate((main) => (main.innerHTML = '<p data-sidefetch-token="altered" data-sidefetch-poll-now></p>'))
    await page.getByText(/Reload the page to see this.*its token is altered/).waitFor()
  })
})
