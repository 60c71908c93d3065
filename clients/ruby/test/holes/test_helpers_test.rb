# frozen_string_literal: true

require_relative "app"

class TestHelpersTest < HoleTest
  UNSTUBBED = HOLE.sub("api.example.com", "api.invalid").freeze

  test "a hole that a test does not stub shows its placeholder, until the test polls for it" do
    html = visit(UNSTUBBED)

    assert_includes html, "Loading"
    assert_raises(Sidefetch::StubTransport::NotStubbed) { poll_sidefetch(html) }
  end

  test "poll_sidefetch raises what a partial raised" do
    html = visit(HOLE)
    stub_sidefetch URL
    { "<% raise 'internal' %>" => /internal/, "<% end end %>" => /syntax error/i }.each do |source, message|
      partials(answer: source)

      assert_match message, assert_raises(ActionView::Template::Error) { poll_sidefetch(html) }.message
    end
    with_config(raise_errors: false) { assert_includes poll_sidefetch(html).first["html"], FAILURE }
  end

  test "a second poll_sidefetch is for what the first left pending or brought in" do
    partials(outer: HOLE.sub('/a"', '/inner"'))
    visit(HOLE.sub("t/answer", "t/outer"))

    assert_equal %w[pending], poll_sidefetch.pluck("state")
    stub_sidefetch URL

    assert_includes poll_sidefetch.first["html"], "Loading"
    stub_sidefetch(/inner/, body: "here")

    assert_equal ["<b>here</b>"], poll_sidefetch.pluck("html")
    assert_raises(ArgumentError) { poll_sidefetch }
  end

  test "a page that waits for a job polls by the clock, since a test's hints reach no browser" do
    partials(job: "<%= sidefetch_pending! %>")

    assert poll_sidefetch(visit('<%= sidefetch partial: "t/job" %>')).first["degraded"]
  end
end

# An app's test from before it had holes.
class ExistingTest < ActionDispatch::IntegrationTest
  test "a page with a new hole needs no helpers, secret or daemon" do
    Sidefetch::FragmentsController.view_paths = [ActionView::FixtureResolver.new("t/_answer.html.erb" => "")]
    SiteController.page = HoleTest::HOLE
    TCPSocket.stub(:open, ->(*) { flunk "a connection was opened" }) { get "/show" }

    assert_select "[data-sidefetch-token]:not([data-sidefetch-poll-now])", "Loading"
  end
end

class ExistingViewTest < ActionView::TestCase
  test "a view with a new hole renders" do
    Sidefetch::FragmentsController.view_paths = [ActionView::FixtureResolver.new("t/_answer.html.erb" => "")]

    assert_includes render(inline: HoleTest::HOLE), "Loading"
  end
end
