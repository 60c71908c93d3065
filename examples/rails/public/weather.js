// A JavaScript client of ForecastsController.
/* global Sidefetch */
{
  const TIMEOUT_MS = 10_000
  const RETRY_MS = 2000
  /** Ends the wait that is under way. */
  let stop = () => {}

  /** Asks for the forecast that the page still lacks. The query is kept in the page, so that it survives Back. */
  function resume() {
    stop()
    const output = document.querySelector('#forecast[data-query]')
    if (!output) return
    const url = `${document.getElementById('weather').action}?${output.dataset.query}`
    const stopped = new AbortController()
    let watch, retry, ticket
    stop = () => {
      stopped.abort()
      watch?.stop()
      clearTimeout(retry)
    }

    function finish(text) {
      output.textContent = text
      delete output.dataset.query
    }

    // Resolves to whether the forecast is still pending.
    async function poll(reason) {
      // After a lost connection the daemon may have restarted. Without a ticket, the request is sent anew.
      const query = ticket && reason !== 'reconnect' ? `&ticket=${ticket}` : ''
      try {
        const response = await fetch(url + query, { signal: AbortSignal.any([stopped.signal, AbortSignal.timeout(TIMEOUT_MS)]) })
        const answer = response.ok && (await response.json())
        if (response.status !== 202) return finish(answer ? `${answer.city}: ${answer.celsius} °C` : 'There is no forecast right now.')
        output.textContent = 'Asking…'
        ticket = answer.ticket
        if (!query) {
          watch?.stop()
          watch = Sidefetch.watch({ ...answer.connection, channel: answer.channel, poll })
        }
        return true
      } catch {
        if (stopped.signal.aborted) return false
        output.textContent = 'There is no connection. Trying again…'
        retry = setTimeout(resume, RETRY_MS)
        return false
      }
    }

    poll()
  }

  document.addEventListener('submit', (event) => {
    if (event.target.id !== 'weather') return
    event.preventDefault()
    const output = document.getElementById('forecast')
    output.dataset.query = new URLSearchParams(new FormData(event.target))
    output.textContent = 'Asking…'
    resume()
  })
  for (const event of ['turbo:load', 'pageshow', 'online', 'offline']) addEventListener(event, resume)
}
