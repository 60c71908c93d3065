# frozen_string_literal: true

require_relative "app"

class LoggingTest < HoleTest
  SECRET = HOLE.sub("api.example.com/a", "ann:canary@api.example.com/a?key=canary#canary")
               .sub(" do", ', headers: { a: "canary" } do').freeze

  test "a miss, a hit and a failure are a line each, with no query or password" do
    lines = logged do
      html = visit(SECRET)
      poll_sidefetch(html)
      stub_sidefetch(/example/)
      poll_sidefetch(html)
      stub_sidefetch(/example/, stale: true)
      Sidefetch.post(URL, idempotent: true, body: "canary")
      stub_sidefetch_failed(/example/, error: "tls", message: "No\nhandshake with /a?key=canary today")
      visit(SECRET)
      Sidefetch.get("canary")
    end

    assert_equal ["INFO Sidefetch miss GET api.example.com/a (no usable answer is stored)",
                  "INFO Sidefetch hit GET api.example.com/a",
                  "INFO Sidefetch hit POST api.example.com/a (stale)",
                  "WARN Sidefetch failure GET api.example.com/a (tls: No handshake with /a today)",
                  "WARN Sidefetch failure GET - (invalid_request: The URL is not a usable http or https URL)"], lines
  end

  test "a caller that waits through an outage logs one miss" do
    outage = Sidefetch::Reply.new(state: :pending, degraded: true)
    add_sidefetch_stub(URL, {}, outage)

    assert_equal(["INFO Sidefetch miss GET api.example.com/a (the daemon, its queue or its store is unavailable)"],
                 logged { Sidefetch.get(URL, wait: 0.1) })
  end

  test "a refusal is a line with its cause" do
    get "/login?user=ann"
    waiting = tokens(visit(SECRET, "/members"))
    lines = logged do
      poll(["canary"])
      later(3601) { poll(waiting) }
      with_config(authorize: ->(*) { false }) { poll(waiting) }
      get "/login?user=bob"
      poll(waiting)
      get "/login"
      post "/sidefetch", params: { tokens: waiting }, as: :json
    end
    causes = ["its token is older than token_lifetime", "config.authorize refused it",
              "its page was for another user or session", "a filter of the app's stopped the poll"]

    assert_equal ["WARN Sidefetch refusal (its token is altered, or was made with another secret)",
                  *causes.map { "WARN Sidefetch refusal GET api.example.com/a for t/answer (#{_1})" }], lines
  end

  test "in development a failed hole shows its cause, as text" do
    partials(sorry: "Sorry", reader: "<%= Sidefetch.get('#{URL}').json %>")
    stub_sidefetch_failed(/example/, error: "blocked", message: "<i>private")
    [SECRET, HOLE.sub(" do", ', failure: "t/sorry" do'), '<%= sidefetch partial: "t/reader" %>'].each do |page|
      assert_includes in_development { visit(page) }, ">GET api.example.com/a (blocked: &lt;i&gt;private)</small>"
      refute_includes visit(page), "blocked"
    end
  end

  test "in development a poll says what a partial raised, and why a hole is refused" do
    partials(answer: "<% raise IndexError, 'no such <row>' %>")
    waiting = tokens(visit(HOLE))
    stub_sidefetch URL
    broken, refused = in_development { poll([*waiting, "altered"]) }

    assert_includes broken["html"], "t/answer raised IndexError: no such &lt;row&gt;"
    assert_includes refused["cause"], "altered"
  end
end
