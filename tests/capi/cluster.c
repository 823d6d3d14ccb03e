/* Two workers pass a value and meet, and then the second reports an error to the first. */
#include "common.h"
#include "tensorflow/c/eager/c_api_experimental.h"

int main(void) {
  s = TF_NewStatus();
  TFE_Context* context = new_context();
  int is_first = strcmp(getenv("PMI_RANK"), "0") == 0;
  TF_Buffer* value = TF_NewBuffer();
  if (is_first) TFE_InsertConfigKeyValue(context, "word", "hello", s);
  else TFE_GetConfigKeyValue(context, "word", 60000, value, s);
  OK();
  TFE_WaitAtBarrier(context, "met", 60000, s);
  OK();
  TFE_WaitAtBarrier(context, "again", 60000, s);
  if (!is_first) TFE_ReportErrorToCluster(context, TF_DATA_LOSS, "torn", s);
  if (is_first && !TF_GetCode(s)) TFE_WaitAtBarrier(context, "never", 60000, s);
  if (is_first) printf("first got %d\n", TF_GetCode(s));
  else printf("second read %.*s\n", (int)value->length, (const char*)value->data);
  return 0;
}
